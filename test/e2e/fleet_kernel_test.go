package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
)

func TestAnXidInTheKernelLogEndsInAVerifiedReset(t *testing.T) {
	s := newScene(t, setup{policy: withRules(xidRule)})
	pod := s.pod("work")

	s.logXid(fakehost.GPU0, 119)

	s.awaitTriggered(1).assertRecovers(pod)
	s.awaitMetricLine(`gpu_recovery_faults_total{action="started"`)
	s.await("history to show the end", func() error { return unless(s.pastRecoveries()[0].Phase.Final(), "it does not") })
	past := s.pastRecoveries()[0]
	assert.Equal(t, []any{"xid", api.MethodFLR, api.PhaseRecovered}, []any{past.Rule, past.Method, past.Phase})
	assert.Regexp(t, `0000:3b:00\.0 +flr +Recovered +\d+\S*s .*NVRM: Xid \(PCI:0000:3b:00\): 119`, s.cliOK("history", s.node.Name))

	// The log is read again from a place that was saved too early.
	s.agent.Kill()
	s.file(filepath.Join(s.node.Name, "var/lib/gpu-recovery/kmsg.cursor"), `{"bootId":"`+s.host.BootID()+`","next":0}`)
	require.NoError(t, s.agent.Start(s.ctx))
	s.assertRecoveriesStayAt(1)
}

func TestWhatNoResetCuresStartsNothing(t *testing.T) {
	s := newScene(t, setup{policy: withRules(xidRule, "{name: nvlink, when: {xid: 74}, action: report}")})
	s.awaitKernelWatch()

	s.host.LogAsUser(xidLine(fakehost.GPU0, 119))
	s.host.Log("python[1]: " + xidLine(fakehost.GPU0, 119))
	for range 500 {
		for _, xid := range []int{13, 31, 43, 74} {
			s.host.Log(xidLine(fakehost.GPU0, xid))
		}
	}

	assert.Contains(t, s.awaitEvents("GPUFaultReported", 1)[0], "74, pid=4242")
	s.awaitVerdict("no-rule", 3)
	s.assertRecoveriesStayAt(0)
	s.await("the fault's workflow to end, with nothing to remember", func() error { return unless(s.faultsWorkflow().state() == completed, "it has not") })
	assert.Len(t, s.events("GPUFaultReported"), 1)
	assert.Less(t, s.countWorkflows(), int64(10), "the flood reached Temporal")
	s.assertLeftAlone()
}

func TestAGPUThatIsOffTheBusWithNoXidIsRecovered(t *testing.T) {
	s := newScene(t, setup{noAgent: true, policy: withRules("{name: gone, when: {kernel: off-bus}, methods: [sbr]}")})
	s.host.Kill(fakehost.GPU1, api.MethodSBR)
	// An agent without a kernel log still does all else.
	require.NoError(t, os.Remove(filepath.Join(s.host.Root(), "dev/kmsg")))

	agent, err := s.StartAgent(s.ctx, s.node.Name, s.host.Root())
	require.NoError(t, err)

	r := s.awaitTriggered(1)
	r.ends(completed)
	assert.Equal(t, []string{fakehost.GPU1}, r.status().GPUs)
	assert.Contains(t, agent.LogTail(100), "The kernel log cannot be read")
}

func TestFaultsAroundAResetAreDroppedOrKeptByTheirTimeAndGPU(t *testing.T) {
	s := newScene(t, setup{policy: withRules(xidRule)})
	s.awaitKernelWatch()
	byHand := s.hangReset()

	s.logXid(fakehost.GPU0, 119) // the reset's own noise
	s.logXid(fakehost.GPU1, 119)
	s.assertRecoveriesStayAt(1)
	s.host.FinishResets()
	byHand.ends(completed)

	other := s.awaitTriggered(2)
	other.ends(completed)
	assert.Equal(t, []string{fakehost.GPU1}, other.status().GPUs)

	s.logXid(fakehost.GPU0, 120)

	again := s.awaitTriggered(3)
	again.ends(completed)
	assert.Equal(t, []string{fakehost.GPU0}, again.status().GPUs)
	assert.Len(t, s.host.Resets(), 3)
}

func TestPastItsRulesLimitANodeIsQuarantinedUntilReleased(t *testing.T) {
	inbox := newInbox(t)
	s := newScene(t, setup{policy: inbox.policy() + withRules("{name: xid, when: {xid: reset}, methods: [flr], limit: {runs: 1, per: 1h}}")})
	s.logXid(fakehost.GPU0, 119)
	s.awaitTriggered(1).ends(completed)
	require.NoError(t, s.worker.Restart(s.ctx))

	s.logXid(fakehost.GPU0, 120)

	assert.Contains(t, s.awaitEvents("GPUQuarantined", 1)[0], "rule xid has reached its limit of 1 recoveries in 1h")
	assert.True(t, s.tainted(api.TaintQuarantined))
	assert.Contains(t, inbox.await(s, "quarantined").Message, "gpu-recovery release "+s.node.Name)

	s.logXid(fakehost.GPU0, 140)
	assert.Contains(t, s.awaitEvents("GPUFaultNotRecovered", 1)[0], "under a quarantine")
	assert.Len(t, s.host.Resets(), 1)

	s.cliOK("release", s.node.Name)
	time.Sleep(time.Second)
	assert.Len(t, s.pastRecoveries(), 1, "the release revived an old fault")
	s.logXid(fakehost.GPU0, 143)
	s.awaitTriggered(2).ends(completed)
	s.assertNodeAsFound()
}

func TestARuleThatNeedsARepairDrainsQuarantinesAndResetsNothing(t *testing.T) {
	inbox := newInbox(t)
	s := newScene(t, setup{noWorker: true})
	pod := s.pod("work")

	s.logXid(fakehost.GPU0, 48)
	s.logXid(fakehost.GPU0, 64)
	s.await("both lines to reach Temporal, so that they are one burst", func() error {
		shown, err := s.Client.WorkflowService().GetWorkflowExecutionHistory(s.ctx, &workflowservice.GetWorkflowExecutionHistoryRequest{
			Namespace: s.Name, Execution: &commonpb.WorkflowExecution{WorkflowId: s.faultsWorkflow().id},
		})
		return unless(strings.Contains(shown.String(), "64, pid"), "the second has not (%v)", err)
	})
	s.startWorker(inbox.policy() + withRules(xidRule, "{name: remap, when: {xid: 64}, action: quarantine, message: Run the field diagnostic.}"))

	r := s.awaitTriggered(1)
	assert.Contains(t, r.ends(failed), "Run the field diagnostic.")
	s.assertQuarantined()
	s.awaitGone(pod)
	assert.Contains(t, inbox.await(s, "quarantined").Message, "Run the field diagnostic.")
	s.awaitVerdict("covered", 1)
	assert.Empty(t, s.host.Resets())
	s.cliOK("release", s.node.Name)
	s.assertNodeAsFound()
}
