package drain

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

func TestForceIsNotSuggestedWhenTheDeleteItselfIsRefused(t *testing.T) {
	forced, deleting := newJob(), newJob()
	forced.Force, deleting.Options.DisableEviction = contract.ForceDelete, true
	for _, job := range []contract.DrainJob{forced, deleting} {
		onStage(t, job, Evicted, podsNamed("w"), nil, map[string]error{"w": errWebhook, "delete w": errWebhook}, func(t *testing.T, s *stage) {
			s.after(5 * time.Second)
			assert.Contains(t, s.blockers(), "Ask the owner of that webhook")
			assert.NotContains(t, s.blockers(), "gpu-recovery force")
		})
	}
}

func TestForceIsNotSuggestedForAGangThatWaitsForAHostProcess(t *testing.T) {
	job := newJob()
	job.Holders = []gpu.Holder{{GPU: gpu0, Command: "burn"}}
	onStage(t, job, Evicted, gangAnd(), nil, nil, func(t *testing.T, s *stage) {
		s.after(time.Second)
		assert.Contains(t, s.blockers(), "is a gang")
		assert.NotContains(t, s.blockers(), "gpu-recovery force")
	})
}
