package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func (s *scene) assertReleaseRefused(cause string) {
	s.t.Helper()
	result := s.cli("release", s.node.Name)
	assert.Equal(s.t, 1, result.ExitCode)
	assert.Contains(s.t, result.Output(), cause)
	assert.NotEmpty(s.t, read(s, s.node).Labels[api.LabelState])
}

func TestAQuarantineByHandAndItsReleaseNeedNoAgent(t *testing.T) {
	inbox := newInbox(t)
	s := newScene(t, setup{policy: inbox.policy(), noAgent: true})
	pod := s.pod("work")

	first := cliJSON[api.Quarantined](s, "quarantine", s.node.Name, "--reason", "wrong results")
	again := cliJSON[api.Quarantined](s, "quarantine", s.node.Name, "--reason", "another", "--gpu", "3B:00.0")

	assert.False(t, first.Already)
	assert.Equal(t, api.Quarantined{Node: s.node.Name, Already: true, Reason: "wrong results", User: first.User, Since: first.Since, GPUs: []string{fakehost.GPU0}}, again)
	assert.True(t, s.tainted(api.TaintQuarantined))
	assert.Contains(t, inbox.await(s, "quarantined").Message, "wrong results")
	assert.Contains(t, s.cli("quarantine", s.node.Name, "--gpu", "0").Output(), "is an index")
	assert.Contains(t, s.cli("quarantine", "nowhere").Output(), "nowhere was not found")

	assert.Contains(t, s.cliOK("release", s.node.Name), "nothing was checked, as no agent answered")

	s.assertNodeAsFound()
	s.assertUntouched(pod)
}

func TestAReleaseNeedsTheValidationJobToPassAndNoNewerQuarantine(t *testing.T) {
	s := newScene(t, setup{policy: "defaults: {validation: {image: example.com/burn}}\n" + withRules(xidRule)})
	s.cliOK("quarantine", s.node.Name)
	release := func(meanwhile func(), phase corev1.PodPhase) testenv.Result {
		ended := make(chan testenv.Result, 1)
		go func() {
			result, err := s.Run(s.ctx, s.Binary, "release", s.node.Name)
			assert.NoError(t, err)
			ended <- result
		}()
		var pods *corev1.PodList
		s.await("the Job's pod", func() (err error) {
			pods, err = s.Cluster.Client.CoreV1().Pods("").List(s.ctx, metav1.ListOptions{FieldSelector: "status.phase=Running,spec.nodeName=" + s.node.Name})
			require.NoError(t, err)
			return unless(len(pods.Items) > 0, "there is none")
		})
		meanwhile()
		edit(s, &pods.Items[0], func(p *corev1.Pod) {
			metav1.SetMetaDataAnnotation(&p.ObjectMeta, testenv.AnnotationFinishAs, string(phase))
		})
		return <-ended
	}

	assert.Contains(t, release(func() {}, corev1.PodFailed).Output(), "these checks failed: validation")
	assert.Contains(t, release(func() { s.cliOK("quarantine", s.node.Name, "--gpu", fakehost.GPU1) }, corev1.PodSucceeded).Output(), "quarantined anew")
	faults := func() {
		s.logXid(fakehost.GPU0, 119)
		s.awaitVerdict("quarantined", 1)
	}
	assert.Contains(t, release(faults, corev1.PodSucceeded).Output(), "a new fault came during the checks")
	assert.True(t, s.tainted(api.TaintQuarantined))
	assert.Contains(t, release(func() {}, corev1.PodSucceeded).Stdout, "2 GPU(s) passed the agent's checks and the validation Job")
	s.assertNodeAsFound()
}

func TestAReleaseIsRefusedWithoutTheJobsGPUsAndDuringARecovery(t *testing.T) {
	s := newScene(t, setup{policy: "defaults: {validation: {image: example.com/burn, resources: {nvidia.com/gpu: 1}}}"})
	s.cliOK("quarantine", s.node.Name)
	s.assertReleaseRefused("asks for 1 nvidia.com/gpu, and the node offers 0")

	s.hangReset()
	s.assertReleaseRefused("a recovery is running")

	s.cliOK("release", s.node.Name, "--force")
	assert.False(t, s.tainted(api.TaintQuarantined))
	assert.True(t, s.tainted(api.TaintInProgress))
}

func TestAFailedPeriodicCheckLeadsToOneRecovery(t *testing.T) {
	s := newScene(t, setup{policy: withRules("{name: checks, when: {check: any}}"), noAgent: true})
	s.host.BounceLink(fakehost.GPU1)

	_, err := s.StartAgent(s.ctx, s.node.Name, s.host.Root())
	require.NoError(t, err)

	r := s.awaitTriggered(1)
	r.ends(completed)
	assert.Contains(t, r.status().Reason, "fails the check bars")
	assert.Equal(t, []string{fakehost.GPU1}, r.status().GPUs)
}

func TestAnAgentOfAnEarlierReleaseChecksNothing(t *testing.T) {
	s := newScene(t, setup{noAgent: true})
	old := worker.New(s.Client, contract.NodeQueue(s.node.Name), worker.Options{DisableWorkflowWorker: true})
	old.RegisterActivityWithOptions(func() error { return nil }, activity.RegisterOptions{Name: "Verify"})
	require.NoError(t, old.Start())
	defer old.Stop()
	s.cliOK("quarantine", s.node.Name)

	assert.Contains(t, s.cliOK("release", s.node.Name), "nothing was checked, as the node's agent is of an earlier release")
}

func TestAReleaseLiftsAFenceUnderTheSameChecks(t *testing.T) {
	s := newScene(t, setup{policy: withRules("{name: xid, when: {xid: reset}, approve: true}")})
	s.logXid(fakehost.GPU0, 119)
	waiting := s.awaitTriggered(1)
	s.awaitNodeTaint(api.TaintSuspect)

	s.host.Kill(fakehost.GPU0)
	s.assertReleaseRefused("config-space")
	s.host.Revive(fakehost.GPU0)
	released := cliJSON[api.Released](s, "release", s.node.Name)

	assert.True(t, released.Lifted && released.Checked)
	assert.Contains(t, released.Reason, "119")
	s.await("the waiting recovery to be withdrawn", func() error { return unless(waiting.state() != running, "it runs") })
	s.assertNodeAsFound()
}
