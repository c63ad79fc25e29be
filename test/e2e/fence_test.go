package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// Rules whose recoveries wait for an approval, so that their fence can be looked at.
const (
	gatedXidRule       = "{name: xid, when: {xid: reset}, methods: [flr], approve: true}"
	gatedConditionRule = "{name: hang, when: {nodeCondition: GPUHang}, gpus: [all], methods: [flr], approve: true}"
)

// fenceEffect is empty when the node has no fence.
func (s *scene) fenceEffect() corev1.TaintEffect {
	s.t.Helper()
	for _, taint := range read(s, s.node).Spec.Taints {
		if taint.Key == api.TaintSuspect {
			return taint.Effect
		}
	}
	return ""
}

func (s *scene) awaitNoFence() {
	s.t.Helper()
	s.await("the fence to go", func() error {
		effect := s.fenceEffect()
		return unless(effect == "", "it is %q", effect)
	})
}

// states returns the label's values in turn, and fails if one ever disagreed with the taints.
func (s *scene) states() (states []string) {
	s.t.Helper()
	s.taints.mu.Lock()
	defer s.taints.mu.Unlock()
	for _, v := range s.taints.versions {
		assert.Equal(s.t, v.state == string(api.StateSuspect), v.suspect)
		assert.Equal(s.t, v.state == string(api.StateRecovering), v.inProgress)
		if len(states) > 0 || v.state != "" {
			states = append(states, v.state)
		}
	}
	return slices.Compact(states)
}

func TestAFaultKeepsNewPodsOffAtOnceAndUntilTheGPUIsVerified(t *testing.T) {
	s := newScene(t, setup{policy: withRules(gatedXidRule)})
	running := s.pod("running")

	s.logXid(fakehost.GPU0, 119)

	r := s.awaitTriggered(1)
	r.awaitPhase(api.PhaseAwaitingApproval)
	require.Equal(t, corev1.TaintEffectNoSchedule, s.fenceEffect())
	assert.Contains(t, s.awaitEvents("GPUSuspect", 1)[0], "Xid")
	next := create(s, testenv.Pod(s.Name, "next", s.onSiteNodes()))
	s.await("the scheduler to refuse the pod", func() error {
		conditions := read(s, next).Status.Conditions
		return unless(len(conditions) > 0 && conditions[0].Reason == corev1.PodReasonUnschedulable, "it has %v", conditions)
	})
	s.assertUntouched(running)

	s.cliOK("approve", s.node.Name)

	r.assertRecovers(running)
	s.await("the pod to be bound", func() error { return unless(read(s, next).Spec.NodeName != "", "it is not") })
	assert.Equal(t, []string{"suspect", "recovering", ""}, s.states())
}

func TestAFailedRecoveryLeavesTheFenceSaysSoAndIsTriedAgain(t *testing.T) {
	inbox := newInbox(t)
	s := newScene(t, setup{policy: inbox.policy() + "pools: [{name: default, breaker: {failures: 2}}]\n" +
		withRules("{name: xid, when: {xid: reset}, methods: [flr], drain: {timeout: 2s}, limit: {runs: 1}}")})
	pod, _ := s.protectedPod("protected")

	s.logXid(fakehost.GPU0, 119)

	assert.Contains(t, inbox.await(s, "failed").Message, "It is tried again at")
	time.Sleep(25 * time.Second) // most of the backoff
	s.awaitEvents("GPUFaultNotRecovered", 2)
	s.awaitTriggered(2).ends(failed)
	assert.Equal(t, []string{"suspect", "recovering", "suspect", "recovering", "suspect"}, s.states())
	assert.NotContains(t, s.cliOK("pool", "status"), "breaker", "one node's retries have paused the pool")

	assert.Contains(t, s.cliOK("cancel", s.node.Name), "Gave up")
	s.awaitNoFence()
	s.assertLeftAlone(pod)
}

func TestAQueuedRecoveryIsWithdrawnWithItsFence(t *testing.T) {
	s := newScene(t, setup{policy: withRules(gatedXidRule, gatedConditionRule)})
	xid := func() { s.logXid(fakehost.GPU1, 119) }
	for _, c := range []struct {
		fault, end func()
		says       string
	}{
		{func() { s.setHang(corev1.ConditionTrue) }, func() {
			s.setHang(corev1.ConditionUnknown)
			time.Sleep(time.Second)
			require.NotEmpty(t, s.fenceEffect(), "silence has lifted the fence")
			s.setHang(corev1.ConditionFalse)
		}, "its fault has cleared"},
		{xid, func() { s.cliOK("release", s.node.Name) }, "released"},
		{func() { s.logXid(fakehost.GPU0, 119) }, func() { s.cliOK("cancel", s.node.Name) }, "Canceled before any reset"},
		{func() { s.logXid(fakehost.GPU0, 48) }, func() { s.start().ends(completed) }, "another recovery reset the GPU"},
		{func() { s.logXid(fakehost.GPU1, 48) }, func() { edit(s, s.node, func(n *corev1.Node) { n.Labels[api.LabelOptOut] = "true" }) }, api.LabelOptOut},
	} {
		earlier := len(s.pastRecoveries())
		c.fault()
		r := s.awaitTriggered(earlier + 1)
		r.awaitPhase(api.PhaseAwaitingApproval)
		s.await("the fence", func() error { return unless(s.fenceEffect() != "", "there is none") })

		c.end()

		r.ends(canceled)
		assert.Contains(t, r.status().Message, c.says)
		s.awaitNoFence()
	}
	edit(s, s.node, func(n *corev1.Node) { delete(n.Labels, api.LabelOptOut) })
	s.assertNodeAsFound()
	assert.Len(t, s.host.Resets(), 1)
}

func TestPastTheBreakerAFenceOnlyDiscourages(t *testing.T) {
	s := newScene(t, setup{noAgent: true, policy: "pools: [{name: default, breaker: {nodes: 2}}]\n" +
		withRules("{name: hang, when: {nodeCondition: GPUHang}, gpus: [all], action: quarantine, approve: true}")})
	var nodes []*scene
	for i := range 5 {
		other := *s
		other.node = s.addNode(fmt.Sprint("storm", i))
		nodes = append(nodes, &other)
	}
	awaitEffects := func(hard, soft int) {
		s.await("the fences", func() error {
			count := map[corev1.TaintEffect]int{}
			for _, node := range nodes {
				count[node.fenceEffect()]++
			}
			require.LessOrEqual(t, count[corev1.TaintEffectNoSchedule], 2)
			return unless(count[corev1.TaintEffectNoSchedule] == hard && count[corev1.TaintEffectPreferNoSchedule] == soft, "they are %v", count)
		})
	}

	for _, node := range nodes {
		node.setHang(corev1.ConditionTrue)
	}
	awaitEffects(2, 3)

	first := nodes[slices.IndexFunc(nodes, func(node *scene) bool { return node.fenceEffect() == corev1.TaintEffectNoSchedule })]
	first.setHang(corev1.ConditionFalse)
	first.awaitNoFence()
	awaitEffects(2, 2)
}

func TestAFenceOutlivesItsWorkflowsButNotItsCause(t *testing.T) {
	s := newScene(t, setup{policy: withRules(gatedXidRule)})
	edit(s, s.node, func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: api.TaintSuspect, Effect: corev1.TaintEffectNoSchedule})
	})
	s.awaitNoFence()

	s.logXid(fakehost.GPU0, 119)
	r := s.awaitTriggered(1)
	r.awaitPhase(api.PhaseAwaitingApproval)
	s.faultsWorkflow().terminate()
	r.terminate()

	s.awaitEvents("GPUFaultNotRecovered", 1)
	again := s.awaitTriggered(2)
	require.NotEmpty(t, s.fenceEffect())
	again.signal(api.SignalApprove, nil)
	again.assertRecovers()
}
