package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func TestAConditionThatStaysTrueOrFlapsIsOneRecovery(t *testing.T) {
	s := newScene(t, setup{policy: withRules(conditionRule)})
	pod := s.pod("work")

	s.setHang(corev1.ConditionTrue)

	r := s.awaitTriggered(1)
	r.assertRecovers(pod)
	assert.Equal(t, "Condition GPUHang is True: a ring timed out", r.status().Reason)
	s.await("the fault's workflow to hear of the end", func() error {
		state := s.temporalCLI("workflow", "query", "--workflow-id", s.faultsWorkflow().id, "--name", "state")
		return unless(strings.Contains(state, `"covers"`), "its state is %s", state)
	})
	require.NoError(t, s.worker.Restart(s.ctx))
	s.assertRecoveriesStayAt(1)

	// The first return is short, and the second stays.
	s.setHang(corev1.ConditionFalse)
	s.setHang(corev1.ConditionTrue)
	s.awaitFaultState("the return to be held", func(state contract.FaultState) bool { return len(state.Standing) > 0 && state.Standing[0].Held })
	s.setHang(corev1.ConditionFalse)
	s.awaitVerdict("flapping", 1)
	time.Sleep(time.Second) // a transition's time is in seconds
	s.setHang(corev1.ConditionTrue)
	s.awaitVerdict("flapping", 2)
	time.Sleep(2 * aWhile)
	s.assertRecoveriesStayAt(1)

	// While nothing that matters changes, neither server hears from the triggers.
	events, calls := len(s.faultsWorkflow().history().GetEvents()), len(s.requests(func(testenv.Request) bool { return true }))
	edit(s, s.node, func(node *corev1.Node) { node.Labels["team"] = "other" })
	time.Sleep(aWhile)
	assert.Len(t, s.faultsWorkflow().history().GetEvents(), events)
	assert.Empty(t, s.requests(func(r testenv.Request) bool { calls--; return calls < 0 && r.Verb != "watch" }))
}

func TestAConditionThatReturnsAfterItsRepairIsRecoveredUpToTheLimit(t *testing.T) {
	s := newScene(t, setup{policy: withRules("{name: hang, when: {nodeCondition: GPUHang}, gpus: [all], methods: [flr], limit: {runs: 2, per: 1h}}")})
	for runs := range 2 {
		s.setHang(corev1.ConditionTrue)
		s.awaitTriggered(runs + 1).ends(completed)
		s.setHang(corev1.ConditionFalse)
	}

	s.setHang(corev1.ConditionTrue)

	assert.Contains(t, s.awaitEvents("GPUQuarantined", 1)[0], "limit of 2")
}

const wedgedRule = "{name: wedged, when: {deviceTaint: health-xpumd-gpu.wedged}, methods: [flr]}"

// wedgeSecondGPU publishes the GPUs as Intel's driver does when one is wedged.
func (s *scene) wedgeSecondGPU() *resourcev1.ResourceSlice {
	s.t.Helper()
	slice := testenv.Slice(draDriver, s.node.Name, s.host.GPUs()...)
	slice.Spec.Devices[1].Taints = []resourcev1.DeviceTaint{{Key: "health-xpumd-gpu.wedged", Effect: resourcev1.DeviceTaintEffectNoSchedule}}
	return create(s, slice)
}

func TestADeviceTaintRecoversItsOwnGPU(t *testing.T) {
	s := newScene(t, setup{policy: withRules(wedgedRule)})

	slice := s.wedgeSecondGPU()

	r := s.awaitTriggered(1)
	r.awaitPhase(api.PhaseVerifying)
	edit(s, slice, func(slice *resourcev1.ResourceSlice) { slice.Spec.Devices[1].Taints = nil })
	r.ends(completed)
	require.Len(t, s.host.Resets(), 1)
	assert.Equal(t, fakehost.GPU1, s.host.Resets()[0].Address)
}

func TestADeviceTaintThatStaysDoesNotLoop(t *testing.T) {
	s := newScene(t, setup{policy: quickVerdicts + "\n" + withRules(wedgedRule)})

	s.wedgeSecondGPU()

	assert.Contains(t, s.awaitTriggered(1).ends(failed), "its driver still taints")
	s.cliOK("release", s.node.Name)
	require.NoError(t, s.worker.Restart(s.ctx))
	s.assertRecoveriesStayAt(1)
}

func TestTriggersFollowThePolicyAndTheOptOutLabel(t *testing.T) {
	s := newScene(t, setup{policy: "rules: []"})
	s.setHang(corev1.ConditionTrue)
	time.Sleep(time.Second)
	assert.Zero(t, s.countWorkflows(), "a fault that no rule answers reached Temporal")

	s.file("policy.yaml", withRules("{name: hang, when: {nodeCondition: GPUHang}, gpus: [all], action: report}"))
	assert.Contains(t, s.awaitEvents("GPUFaultReported", 1)[0], "Rule hang only reports it")

	edit(s, s.node, func(node *corev1.Node) { node.Labels[api.LabelOptOut] = "true" })
	s.file("policy.yaml", withRules(conditionRule, xidRule))
	s.logXid(fakehost.GPU1, 119)
	s.awaitVerdict("opted-out", 1)
	s.assertRecoveriesStayAt(0)

	s.file("policy.yaml", "rules: [{name: hang, wen: {}}]")
	s.awaitMetricLine("gpu_recovery_policy_valid 0")
	s.await("the event", func() error {
		events, err := s.Cluster.Client.CoreV1().Events("").List(s.ctx, metav1.ListOptions{FieldSelector: "reason=PolicyInvalid"})
		require.NoError(t, err)
		return unless(slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, `"wen"`) }), "there are %v", events.Items)
	})

	// The last good policy is still in force.
	edit(s, s.node, func(node *corev1.Node) { delete(node.Labels, api.LabelOptOut) })
	s.awaitTriggered(1).assertRecovers()
	s.file("policy.yaml", "rules: []")
	s.awaitMetricLine("gpu_recovery_policy_valid 1")
}

func TestARecoveryThatFailsUnattendedSaysSoAndDoesNotLoop(t *testing.T) {
	s := newScene(t, setup{policy: withRules("{name: hang, when: {nodeCondition: GPUHang}, gpus: ['0000:01:00.0']}")})

	s.setHang(corev1.ConditionTrue)

	assert.Contains(t, s.awaitEvents("GPUFaultNotRecovered", 1)[0], "this node has no GPU 0000:01:00.0")
	s.assertRecoveriesStayAt(1)
}

func TestWhatATerminatedRecoverysResetCausedIsDropped(t *testing.T) {
	s := newScene(t, setup{policy: withRules(xidRule)})
	s.awaitKernelWatch()
	r := s.hangReset()
	s.logXid(fakehost.GPU0, 119)

	r.terminate()
	s.awaitFence()
	s.host.FinishResets()

	s.awaitVerdict("covered", 1)
	assert.Len(t, s.pastRecoveries(), 1)
}

func TestWhatATerminatedRecoverysResetCausedIsDroppedWhenItIsHeardOfLate(t *testing.T) {
	s := newScene(t, setup{policy: withRules(xidRule)})
	r := s.hangReset()
	fault := contract.Fault{Source: contract.FromKernel, Trigger: contract.Trigger{Xid: 119}, GPU: fakehost.GPU0, At: time.Now()}
	r.terminate()
	s.awaitFence()
	s.host.FinishResets()
	s.awaitUntaint()
	s.protectedPod("db")
	next := s.start(resetting(api.MethodFLR, fakehost.GPU1)) // its guard is now the node's latest
	next.awaitBlocker(api.BlockerBudget, "db-budget")
	next.signal(api.SignalCancel, nil)
	next.ends(canceled)

	require.NoError(t, temporalx.SignalFaults(s.ctx, s.Client, s.node.Name, contract.SignalFault, fault))

	s.awaitVerdict("covered", 1)
	s.awaitNoFence()
	assert.Len(t, s.host.Resets(), 1)
}
