package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// registerAgain deletes the Node, and has a kubelet in that boot register under its name.
func (s *scene) registerAgain(boot string) {
	s.t.Helper()
	remove(s, s.node)
	node := testenv.Node(s.node.Name, s.NodeLabels())
	node.Status.NodeInfo.BootID = boot
	s.node = create(s, node)
}

func (s *scene) awaitNodeTaint(key string) {
	s.t.Helper()
	s.await("the taint "+key, func() error { return unless(s.tainted(key), "it is not there") })
}

func (s *scene) keeper() *recovery { return &recovery{s, contract.QuarantineID(s.node.Name)} }

func TestANodeThatRegistersAgainDuringAResetIsKeptFromWork(t *testing.T) {
	s := newScene(t, setup{policy: "defaults: {resetTimeout: 15s}"})
	r := s.hangReset()

	s.registerAgain("")

	s.awaitNodeTaint(api.TaintInProgress)
	assert.Contains(t, r.ends(failed), "Quarantined")
	assert.True(t, s.tainted(api.TaintQuarantined))
	assert.False(t, s.tainted(api.TaintInProgress))
}

func TestANodeThatRegistersAgainIsKeptFromWorkWhileAGuardWaitsForTheReset(t *testing.T) {
	s := newScene(t, setup{})
	s.hangReset().terminate()

	s.registerAgain("")

	s.awaitNodeTaint(api.TaintInProgress)
	s.host.FinishResets()
	s.await("the taint to come off", func() error { return unless(!s.tainted(api.TaintInProgress), "it is on") })
	s.assertNodeAsFound()
}

func TestANodeThatIsAwayWhenItsResetHangsIsQuarantinedOnItsReturn(t *testing.T) {
	s := newScene(t, setup{policy: "defaults: {resetTimeout: 5s}"})
	r := s.hangReset()
	remove(s, s.node)
	assert.Contains(t, r.ends(failed), "deleted")

	s.node = s.addNode("gpu")

	s.awaitNodeTaint(api.TaintQuarantined)
	s.awaitEvents("GPUQuarantineRestored", 1)
}

func TestAQuarantineStaysWithItsMachineUntilReleased(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	s.registerAgain("first boot")
	s.startWorker(quickVerdicts)
	s.quarantine()

	require.NoError(t, s.worker.Stop(s.ctx))
	s.registerAgain("first boot")
	require.NoError(t, s.worker.Start(s.ctx))

	s.awaitNodeTaint(api.TaintQuarantined)
	assert.Contains(t, cliJSON[api.Released](s, "release", s.node.Name, "--force").Reason, "the reset (flr)")
	s.registerAgain("first boot")
	s.await("the keeper to end", func() error { return unless(s.keeper().state() != running, "it runs") })
	s.assertNodeAsFound()
}

func TestAnotherMachineOfTheSameNameIsNotQuarantined(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	s.registerAgain("first boot")
	s.startWorker(quickVerdicts)
	s.quarantine()

	s.registerAgain("another boot")

	s.keeper().ends(completed)
	s.assertNodeAsFound()
}

func TestADeviceQuarantineIsShownOnTheNodeThatRegistersAgain(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	s.registerAgain("first boot")
	s.startWorkerTrustingDeviceRules(quickVerdicts)
	s.publishGPUs()
	s.host.FailResets(api.MethodFLR)
	s.start(deviceScope).ends(failed)

	s.registerAgain("another boot")

	s.awaitEvents("GPUQuarantineRestored", 1)
	assert.False(t, s.tainted(api.TaintQuarantined))
	assert.Len(t, s.deviceRules(), 1)
	assert.True(t, cliJSON[api.Released](s, "release", s.node.Name).Lifted)
	assert.Empty(t, s.deviceRules())
}

func TestARecoveryWhoseNodeIsDeletedAtItsEndIsStillNotified(t *testing.T) {
	inbox := newInbox(t)
	s := newScene(t, setup{policy: inbox.policy()})
	r := s.hangReset()
	remove(s, s.node)

	s.host.FinishResets()

	r.ends(completed)
	assert.Equal(t, s.node.Name, inbox.await(s, "recovered").Node)
}
