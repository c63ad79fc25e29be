package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// resetTask is the activity's type as protobuf spells it, so it marks an order on its way to the agent.
const resetTask = "\x0a\x05Reset"

func (s *scene) newLink() *testenv.Link {
	s.t.Helper()
	link, err := testenv.StartLink(s.Temporal.Address)
	require.NoError(s.t, err)
	s.t.Cleanup(link.Close)
	return link
}

func (s *scene) startAgentBehindLink() *testenv.Link {
	s.t.Helper()
	link := s.newLink()
	var err error
	s.agent, err = s.StartAgentVia(s.ctx, link.Address, s.node.Name, s.host.Root())
	require.NoError(s.t, err)
	return link
}

func (s *scene) awaitDeclinedOrder() {
	s.t.Helper()
	s.await("the agent to decline the order", func() error {
		return unless(strings.Contains(s.agent.LogTail(200), "Declined a reset") || len(s.host.Resets()) > 0, "it has not")
	})
}

func TestAnOrderThatArrivesAfterItsRecoveryHasClosedIsDeclined(t *testing.T) {
	s := newScene(t, setup{noAgent: true})
	link := s.startAgentBehindLink()
	stalled := link.StallAt(testenv.FromTemporal, resetTask)
	r := s.start()
	s.awaitClosed("the order", stalled)
	s.worker.Kill() // so that no guard warns the agent first
	r.terminate()

	link.Mend()

	s.awaitDeclinedOrder()
	assert.Empty(t, s.host.Resets())
}

// The stall is longer than a check stays good, and shorter than Temporal waits for a heartbeat.
func TestAnOrderThatLayInAStalledLinkDoesNotResetUnderANewClaim(t *testing.T) {
	s := newScene(t, setup{noAgent: true})
	device, _ := s.publishGPUs()
	link := s.startAgentBehindLink()
	stalled := link.StallAt(testenv.FromTemporal, resetTask)
	r := s.start()
	s.awaitClosed("the order", stalled)
	stall := time.After(contract.OrderFresh)
	claim := s.claim("training", device)
	<-stall

	link.Mend()

	s.awaitDeclinedOrder()
	require.Empty(t, s.host.Resets())
	r.awaitBlocker(api.BlockerClaim, "training")
	s.releaseClaim(claim)
	r.assertRecovers()
}

// A worker that was frozen, or whose watch is behind, still has the taint in its cache.
func TestNoPodIsEvictedOnTheWordOfTheCache(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*recovery){
		"canceled": func(r *recovery) {
			r.signal(api.SignalCancel, nil)
			r.ends(canceled)
		},
		"untainted by hand": func(r *recovery) { edit(r.scene, r.node, func(n *corev1.Node) { n.Spec.Taints = nil }) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{noWorker: true})
			lag := s.startWorkerThatLags("nodes")
			pod, budget := s.protectedPod("db")
			r := s.start()
			r.awaitBlocker(api.BlockerBudget, "db-budget")
			lag.Lock()
			defer lag.Unlock()

			end(r)
			s.relax(budget)

			time.Sleep(aWhile)
			s.assertUntouched(pod)
		})
	}
}

func TestAStepThatArrivesAfterItsRecoveryHasClosedWritesNothing(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	link := s.newLink()
	var err error
	s.worker, err = s.StartWorkerVia(s.ctx, testenv.Route{Temporal: link.Address})
	require.NoError(t, err)
	stalled := link.StallAt(testenv.FromTemporal, "\x0a\x05Taint")
	r := s.start()
	s.awaitClosed("the step", stalled)
	r.terminate()

	link.Mend()

	s.await("the step to give up", func() error {
		log := s.worker.LogTail(200)
		return unless(strings.Contains(log, contract.ErrUnconfirmed.Error()) || s.taints.everTainted(), "the log has: %s", log)
	})
	assert.False(t, s.taints.everTainted())
}
