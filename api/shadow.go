package api

// ShadowWorkflow is what a rule in shadow mode starts in place of a recovery. It changes nothing.
// It has a recovery's memo, search attributes and result.
const ShadowWorkflow = "GPURecoveryShadow"

// PhaseShadowed is the final phase of every shadow run.
const PhaseShadowed Phase = "Shadowed"

// Shadow is what a recovery would have done.
type Shadow struct {
	// Outcome is empty until it is known.
	Outcome ShadowOutcome `json:"outcome,omitempty"`
	// Why is the reason of the quarantine, or of the failure.
	Why string `json:"why,omitempty"`
	// Fence is set when the node would have been fenced.
	Fence bool `json:"fence,omitempty"`
	// Methods would have been tried in this order. The rest is for the first.
	Methods []Method `json:"methods,omitempty"`
	// Evictions counts the pods that would have been evicted. In a list, Evict has only the first of them.
	Evictions int      `json:"evictions"`
	Evict     []string `json:"evict,omitempty"`
	// Blockers would have held it up, before the drain or in it.
	Blockers []Blocker `json:"blockers,omitempty"`
	// Pause, Stop and Warnings are a Plan's.
	Pause    []string `json:"pause,omitempty"`
	Stop     []string `json:"stop,omitempty"`
	Warnings []Loss   `json:"warnings,omitempty"`
}

// ShadowOutcome is what a recovery would have come to. Whether a reset would have cured the GPU cannot be known.
type ShadowOutcome string

// The outcomes.
const (
	WouldReset ShadowOutcome = "WouldReset"
	// WouldBlock is a reset that would have had to wait for its blockers.
	WouldBlock      ShadowOutcome = "WouldBlock"
	WouldQuarantine ShadowOutcome = "WouldQuarantine"
	// WouldFail is a recovery that would have ended before it touched the node.
	WouldFail ShadowOutcome = "WouldFail"
)
