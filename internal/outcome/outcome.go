// Package outcome holds what the workflow that started a recovery needs to know of its end.
package outcome

import (
	"cmp"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/words"
)

// Outcome is how a recovery ended.
type Outcome struct {
	Phase api.Phase `json:"phase"`
	// Kind is the type of the error that ended it, if one did.
	Kind    string    `json:"kind,omitempty"`
	Message string    `json:"message,omitempty"`
	EndedAt time.Time `json:"endedAt"`
	// Reset is nil when no GPU was touched.
	Reset *Reset `json:"reset,omitempty"`
}

// Reset spans all of a recovery's attempts. Its times are by the node's clock, where the agent gave them.
type Reset struct {
	GPUs  []string  `json:"gpus"`
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
}

// Of reads a recovery's last status. One that was cut off has no final phase, and may have been in a reset.
func Of(status api.Status, kind string) Outcome {
	o := Outcome{Phase: status.Phase, Kind: kind, Message: words.Line(status.Message, 400), EndedAt: status.EndedAt}
	attempts := status.Attempts
	if status.Phase == api.PhaseResetting {
		attempts = append([]api.Attempt{}, attempts...)
		attempts = append(attempts, api.Attempt{StartedAt: status.PhaseSince})
	}
	if !status.Phase.Final() {
		o.Phase, o.Message = api.PhaseFailed, "its workflow was terminated, or timed out"
	}
	if n := len(attempts); n > 0 {
		o.Reset = &Reset{GPUs: status.Affected, From: attempts[0].StartedAt, Until: cmp.Or(attempts[n-1].EndedAt, status.EndedAt)}
	}
	return o
}
