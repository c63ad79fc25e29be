package production

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
)

// outage outlasts the reset's heartbeat timeout.
const outage = 20 * time.Second

// killDatabaseInMidReset lets the reset end while Temporal can store nothing, and returns how the recovery ends.
func (s *scene) killDatabaseInMidReset() error {
	s.t.Helper()
	s.startDaemons()
	run := s.startHungReset()

	s.Temporal.Database.Kill()
	s.host.FinishResets()
	time.Sleep(outage)
	assert.Contains(s.t, s.taints(), api.TaintInProgress, "the taint came off with no result on record")
	require.NoError(s.t, s.Temporal.Database.Revive(s.ctx))

	err := s.outcome(run)
	assert.Len(s.t, s.host.Resets(), 1)
	s.awaitReadiness("ok")
	return err
}

func TestAGoodResetOutlastsAKillOfTheDatabase(t *testing.T) {
	s := newScene(t)

	require.NoError(t, s.killDatabaseInMidReset())

	assert.Empty(t, s.taints())
}

func TestAKillOfTheDatabaseDoesNotHideAFailedReset(t *testing.T) {
	s := newScene(t)
	s.host.Kill(fakehost.GPU0)

	require.Error(t, s.killDatabaseInMidReset())

	assert.Contains(t, s.taints(), api.TaintQuarantined)
	assert.NotContains(t, s.taints(), api.TaintInProgress)
}
