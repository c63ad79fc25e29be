package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func TestExemptPodsStay(t *testing.T) {
	s := newScene(t, setup{})
	create(s, testenv.DaemonSet(s.Name, "logs", s.onSiteNodes()))
	staying := append(s.podsOf("logs", 1),
		s.pod("the-worker-itself", testenv.Labeled(api.LabelExempt, "true")),
		s.pod("static", testenv.Annotated(corev1.MirrorPodAnnotationKey, "hash")),
		s.pod("dns-"+s.Name, inNamespace(metav1.NamespaceSystem)),
		s.pod("tolerates-the-taint", testenv.Tolerating(api.TaintInProgress)),
		s.pod("tolerates-a-cordon", testenv.Tolerating(corev1.TaintNodeUnschedulable)),
	)
	job := s.pod("job")

	s.start().assertRecovers(job)

	s.assertUntouched(staying...)
}

func TestFinishedPodsDoNotBlock(t *testing.T) {
	s := newScene(t, setup{})
	succeeded, _ := s.protectedPod("succeeded", testenv.FinishedAs(corev1.PodSucceeded))
	crashed := s.pod("crashed", testenv.FinishedAs(corev1.PodFailed))

	s.start().assertRecovers()

	s.assertUntouched(succeeded, crashed)
}

func TestADaemonSetInMidRolloutDoesNotBlock(t *testing.T) {
	s := newScene(t, setup{})
	create(s, testenv.DaemonSet(s.Name, "logs", s.onSiteNodes(), testenv.StopsAfter(testenv.Never)))
	old := s.podsOf("logs", 1)[0]
	remove(s, old)

	s.start().assertRecovers()

	assert.NotNil(t, read(s, old).DeletionTimestamp)
}

func TestAnExemptionEndsWhenThePodUsesTheGPU(t *testing.T) {
	s := newScene(t, setup{})
	device, _ := s.publishGPUs()
	daemons := create(s, testenv.DaemonSet(s.Name, "miner", testenv.On(s.node.Name), testenv.Claiming("shared")))
	daemon, tolerant := s.podsOf("miner", 1)[0], s.pod("tolerant", testenv.Tolerating(api.TaintInProgress), testenv.Claiming("shared"))
	s.claim("shared", device, daemon, tolerant)

	r := s.start()

	r.awaitBlocker(api.BlockerPod, daemon.Name, "DaemonSet")
	r.assertWaits()
	s.assertUntouched(daemon, tolerant)
	remove(s, daemons)
	r.assertRecovers(daemon, tolerant)
}

func TestATerminatingPodBlocksAndIsNotEvictedAgain(t *testing.T) {
	s := newScene(t, setup{})
	before, during := s.pod("before", testenv.StopsAfter(testenv.Never)), s.pod("during", testenv.StopsAfter(testenv.Never))
	remove(s, before)

	r := s.start()

	assert.Equal(t, 2, r.awaitBlocker(api.BlockerPod, "before", "during", "terminating").PodsLeft)
	r.assertWaits()
	s.stopPod(before)
	s.stopPod(during)
	r.assertRecovers(before, during)
	assert.Empty(t, s.evictions("before"))
	assert.Len(t, s.evictions("during"), 1)
}

func TestAFinalizerThatNeverClearsIsNamed(t *testing.T) {
	s := newScene(t, setup{})
	backedUp := func(p *corev1.Pod) { p.Finalizers = []string{"example.com/backup"} }
	pod, finished := s.pod("job", backedUp, testenv.StopsAfter(testenv.Never)), s.pod("finished", backedUp)

	r := s.start()

	s.awaitGone(finished)
	require.NoError(t, s.Cluster.Kubelet.StopPod(s.ctx, pod)) // as a kubelet that reports no final phase
	r.awaitBlocker(api.BlockerPod, "job", "example.com/backup")
	r.assertWaits()
	edit(s, pod, func(p *corev1.Pod) { p.Finalizers = nil })
	r.assertRecovers(pod, finished)
	edit(s, finished, func(p *corev1.Pod) { p.Finalizers = nil })
}

func TestAKubeletThatIsDownIsNamed(t *testing.T) {
	s := newScene(t, setup{})
	s.pod("job", testenv.StopsAfter(testenv.Never))
	_, err := testenv.EditStatus(s.ctx, s.Cluster, s.node, func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionUnknown })
	require.NoError(t, err)

	r := s.start()

	r.awaitBlocker(api.BlockerPod, "job", "kubelet", "not Ready")
	r.assertWaits()
}

func TestAStatefulSetPodMayComeBackUnderItsName(t *testing.T) {
	s := newScene(t, setup{})
	create(s, testenv.StatefulSet(s.Name, "db", 1, s.onSiteNodes()))
	first, straggler := s.podsOf("db", 1)[0], s.pod("straggler", testenv.StopsAfter(testenv.Never))
	spare := s.addNode("spare")

	r := s.start()

	s.awaitGone(first)
	var second *corev1.Pod
	s.await("db-0 to come back", func() error {
		second = s.podsOf("db", 1)[0]
		return unless(second.UID != first.UID, "it is the old one")
	})
	assert.Equal(t, first.Name, second.Name)
	assert.Equal(t, spare.Name, second.Spec.NodeName)
	s.stopPod(straggler)
	r.assertRecovers(first, straggler)
	s.assertUntouched(second)
}

func TestAnEvictionMissesANewPodOfTheSameName(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	first, spare := s.pod("db-0"), s.addNode("spare")
	evicting, replaced := make(chan struct{}), make(chan struct{})
	s.startWorkerBehind(s.holdFirst(isEviction, evicting, replaced))

	r := s.start()

	s.awaitClosed("the eviction", evicting)
	s.stopPod(first)
	second := s.pod("db-0", testenv.On(spare.Name))
	close(replaced)
	s.await("the eviction's answer", func() error { return unless(len(s.evictions("db-0")) > 0, "there is none") })
	r.assertRecovers(first)
	s.assertUntouched(second)
}

func TestAPodThatLandsAfterTheTaintLeavesToo(t *testing.T) {
	s := newScene(t, setup{})
	holder := s.host.AddHolder(fakehost.Holder{Command: "ffmpeg", GPU: fakehost.GPU0})
	r := s.start()
	r.awaitBlocker(api.BlockerProcess, "ffmpeg")

	late := create(s, testenv.Pod(s.Name, "late", testenv.On(s.node.Name), testenv.StopsAfter(testenv.Never)))
	s.host.RemoveHolder(holder)

	s.awaitTerminating(late)
	r.assertWaits()
	s.stopPod(late)
	r.assertRecovers(late)
}

func TestAPodThatTheWatchHasNotShownYetStillBlocks(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	lag := s.startWorkerThatLags("pods")
	lag.Lock()
	catchUp := sync.OnceFunc(lag.Unlock)
	defer catchUp()
	unseen := s.pod("unseen", testenv.StopsAfter(testenv.Never))

	r := s.start()

	r.awaitBlocker(api.BlockerPod, "unseen")
	r.assertWaits()
	catchUp()
	s.awaitTerminating(unseen)
	s.stopPod(unseen)
	r.assertRecovers(unseen)
}

func TestManyBlockersAreMergedAndCapped(t *testing.T) {
	s := newScene(t, setup{})
	const count = 40
	for i := range count {
		create(s, testenv.Pod(s.Name, fmt.Sprintf("shard-%02d", i), testenv.On(s.node.Name), testenv.StopsAfter(testenv.Never)))
	}

	r := s.start()

	status := r.awaitStatus("one entry for all the terminating pods", func(s api.Status) bool {
		return len(s.Blockers) == 1 && strings.Contains(s.Blockers[0].Reason, "terminating") && s.PodsLeft == count
	})
	assert.Regexp(t, `shard-00.* and \d+ more$`, status.Blockers[0].Name)
}
