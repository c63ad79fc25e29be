package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
)

func (s *scene) awaitPool(reason api.PoolReason) api.PoolStatus {
	s.t.Helper()
	return awaitJSON(s, "the pool to be "+string(reason), func(status api.PoolStatus) bool { return status.Reason == reason }, "pool", "status", "default")
}

func TestATerminatedRecoveryGivesItsSlotBack(t *testing.T) {
	s := newScene(t, setup{})
	other := s.sibling("other")
	s.protectedPod("db")
	first := s.start(draining(api.Drain{StallAfter: "1s"}))
	first.awaitTaint()
	second := other.start()
	second.awaitBlocker(api.BlockerPool, "all its 1 slot(s) are taken")
	assert.Contains(t, s.awaitPool(api.PoolPDBBlocked).Message, "db-budget")
	assert.False(t, other.taints.everTainted())

	first.terminate()

	second.assertRecovers()
	s.assertNodeAsFound()
	s.awaitPool(api.PoolIdle)
}

func TestAQuarantinedNodeCountsAgainstItsPool(t *testing.T) {
	s := newScene(t, setup{policy: quickVerdicts})
	second, third := s.sibling("second"), s.sibling("third")
	for _, faulty := range []*scene{s, second} { // by default, one quarantine leaves room for a recovery
		faulty.host.FailResets(api.MethodFLR)
		faulty.start().ends(failed)
	}

	r := third.start()

	r.awaitBlocker(api.BlockerPool, "quarantined: "+s.node.Name+", "+second.node.Name, "gpu-recovery release")
	s.cliOK("release", s.node.Name)
	r.assertRecovers()
}

func TestAStormTripsTheBreakerAndARestartDoesNotClearIt(t *testing.T) {
	inbox := newInbox(t)
	s := newScene(t, setup{policy: inbox.policy() + "pools: [{name: default, maxConcurrent: 1, breaker: {nodes: 2}}]\n" + withRules(conditionRule)})
	second, third := s.sibling("second"), s.sibling("third")
	s.setHang(corev1.ConditionTrue)
	s.awaitTriggered(1).assertRecovers()

	second.setHang(corev1.ConditionTrue)
	third.setHang(corev1.ConditionTrue)

	assert.Contains(t, inbox.await(s, "breakerTripped").Message, "nodes faulted within 10m")
	held := []*recovery{second.awaitTriggered(1), third.awaitTriggered(1)}
	require.NoError(t, s.worker.Stop(s.ctx))
	require.NoError(t, s.worker.Start(s.ctx))
	assert.Contains(t, s.awaitPool(api.PoolPaused).Message, "its breaker tripped")
	for _, r := range held {
		r.awaitBlocker(api.BlockerPool, "its breaker tripped", "gpu-recovery pool resume default")
		assert.False(t, r.taints.everTainted())
	}

	s.cliOK("pool", "resume", "default")

	for _, r := range held {
		r.assertRecovers()
	}
}
