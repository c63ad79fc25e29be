package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
)

func TestCancelAllGivesUpAFaultThatNoWorkerHasRead(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	s.logXid(fakehost.GPU0, 119)
	s.await("the fault to reach Temporal", func() error {
		open, err := temporalx.NodesWithFaults(s.ctx, s.Client)
		return unless(open[s.node.Name], "it has not (%v)", err)
	})

	said := s.cliOK("cancel", "--all", "--reason", "false alarm")

	assert.Contains(t, said, "any faults that wait on "+s.node.Name)
	assert.NotContains(t, said, "No recovery or rollout is running")
	s.startWorker(withRules("{name: xid, when: {xid: reset}}"))
	s.assertOnRecord("GPUNodeCancelRequested", "cancel", "false alarm")
	assert.Empty(t, s.events("GPUSuspect"))
	assert.Empty(t, s.pastRecoveries())
}
