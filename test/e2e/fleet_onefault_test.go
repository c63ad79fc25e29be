package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
)

// awaitFaultState waits for what the node's fault workflow remembers.
func (s *scene) awaitFaultState(what string, holds func(contract.FaultState) bool) {
	s.t.Helper()
	s.await(what, func() error {
		var state contract.FaultState
		answer, err := s.Client.QueryWorkflow(s.ctx, s.faultsWorkflow().id, "", contract.QueryFaultState)
		if err == nil {
			err = answer.Get(&state)
		}
		return unless(err == nil && holds(state), "the state is %+v (%v)", state, err)
	})
}

func hasCover(state contract.FaultState) bool { return len(state.Covers) > 0 }

func TestAFaultWaitsForAManualRecoveryThatIsQueued(t *testing.T) {
	s := newScene(t, setup{policy: withRules(conditionRule)})
	s.cliOK("pool", "pause", "default")
	manual := s.start()
	manual.awaitBlocker(api.BlockerPool, "paused")
	s.awaitTriggered(1) // the fault finds it in Temporal's lists

	s.setHang(corev1.ConditionTrue)
	s.awaitFaultState("the fault to wait for something", func(state contract.FaultState) bool { return len(state.Open) > 0 })
	s.cliOK("pool", "resume", "default")

	manual.assertRecovers()
	s.awaitVerdict("covered", 1)
	assert.Len(t, s.pastRecoveries(), 1)
}

func TestARulesRecoveryStandsDownAfterAManualOneOvertakesIt(t *testing.T) {
	s := newScene(t, setup{policy: withRules("{name: xid, when: {xid: reset}, methods: [flr], approve: true}")})
	s.logXid(fakehost.GPU0, 119)
	ruled := s.awaitTriggered(1)
	ruled.awaitPhase(api.PhaseAwaitingApproval)
	s.start().assertRecovers()
	pod := s.pod("work")

	ruled.ends(canceled)
	assert.Contains(t, s.awaitEvents("GPURecoveryNotNeeded", 1)[0], ruled.id)
	s.awaitVerdict("covered", 1)
	assert.Len(t, s.host.Resets(), 1)
	assert.Nil(t, read(s, pod).DeletionTimestamp)
}

func TestAPartlyOvertakenRecoveryStillResetsTheOtherGPU(t *testing.T) {
	for name, lost := range map[string]bool{"by a new recovery": false, "itself, once its fault workflow is lost": true} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{policy: withRules("{name: xid, when: {xid: reset}, methods: [flr], approve: true}")})
			xid := func(id string) contract.Fault {
				return contract.Fault{Source: contract.FromKernel, Trigger: contract.Trigger{Xid: 119}, GPU: id}
			}
			both := contract.FaultBatch{Fault: xid(fakehost.GPU0), More: []contract.Fault{xid(fakehost.GPU1)}}
			require.NoError(t, temporalx.SignalFaults(s.ctx, s.Client, s.node.Name, contract.SignalFault, both))
			ruled := s.awaitTriggered(1)
			ruled.awaitPhase(api.PhaseAwaitingApproval)
			if lost {
				s.faultsWorkflow().terminate()
			}
			s.start().ends(completed)
			require.NotEmpty(t, s.fenceEffect(), "the other GPU is still faulty")

			ruled.signal(api.SignalApprove, nil)

			if lost {
				ruled.ends(completed)
				return
			}
			ruled.ends(canceled)
			s.awaitFaultState("an order for the other GPU", func(state contract.FaultState) bool {
				return len(state.Open) == 1 && state.Open[0].Order != nil && slices.Equal(state.Open[0].Order.GPUs, []string{fakehost.GPU1})
			})
		})
	}
}

func TestAConditionThatIsRestampedIsOneRecovery(t *testing.T) {
	s := newScene(t, setup{policy: withRules(conditionRule)})
	s.setHang(corev1.ConditionTrue)
	s.awaitTriggered(1).assertRecovers()

	s.setHang(corev1.ConditionTrue)

	s.awaitFaultState("the new time to be seen, and not held", func(state contract.FaultState) bool {
		return len(state.Standing) == 1 && state.Standing[0].Restamped && !state.Standing[0].Held
	})
	s.assertRecoveriesStayAt(1)
}

func TestAStandingFaultOutlivesItsWorkflow(t *testing.T) {
	s := newScene(t, setup{policy: withRules(conditionRule)})
	s.cliOK("pool", "pause", "default")
	s.setHang(corev1.ConditionTrue)
	r := s.awaitTriggered(1)
	r.awaitBlocker(api.BlockerPool, "paused")
	r.signal(api.SignalCancel, nil)
	s.awaitFaultState("the cancel to be noted", hasCover)

	s.faultsWorkflow().terminate()

	s.awaitVerdict("covered", 1)
	assert.Len(t, s.pastRecoveries(), 1, "what was canceled stays so")
}

func TestAResetThatTemporalHasForgottenIsNotRepeated(t *testing.T) {
	s := newScene(t, setup{policy: withRules(conditionRule)})
	s.setHang(corev1.ConditionTrue)
	s.awaitTriggered(1).ends(completed)
	s.awaitFaultState("the reset to be noted", hasCover)
	resets := len(s.host.Resets())

	s.worker.Kill()
	s.await("Temporal to forget every workflow", func() error {
		listed, err := s.Client.ListWorkflow(s.ctx, &workflowservice.ListWorkflowExecutionsRequest{})
		require.NoError(t, err)
		for _, info := range listed.GetExecutions() {
			_, _ = s.Client.WorkflowService().DeleteWorkflowExecution(s.ctx, &workflowservice.DeleteWorkflowExecutionRequest{
				Namespace: s.Name, WorkflowExecution: info.GetExecution(),
			}) // one that is half deleted gives an error
		}
		return unless(len(listed.GetExecutions()) == 0, "%d are left", len(listed.GetExecutions()))
	})
	require.NoError(t, s.worker.Start(s.ctx))

	s.awaitVerdict("covered", 1)
	assert.Len(t, s.host.Resets(), resets)
}

func TestAQuarantineIsNotifiedThoughEventsHang(t *testing.T) {
	inbox := newInbox(t)
	s := newScene(t, setup{noWorker: true})
	proxy, err := s.Cluster.StartProxy(s.Kubeconfig, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/events") {
			select {
			case <-s.ctx.Done():
			case <-time.After(time.Minute):
			}
			return
		}
		forward.ServeHTTP(w, r)
	})
	require.NoError(t, err)
	s.Kubeconfig = proxy.Kubeconfig
	s.startWorker(quickVerdicts + "\n" + inbox.policy())
	t.Cleanup(func() {
		s.worker.Kill()
		proxy.Close()
	})

	s.quarantine()

	assert.Equal(t, s.node.Name, inbox.await(s, "quarantined").Node)
}
