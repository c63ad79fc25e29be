// Package event names what an operator can be told of. Workflows import it; package notify does the sending.
package event

// Kind is what happened, spelled as the policy spells it.
type Kind string

// The kinds.
const (
	Stalled          Kind = "stalled"
	AwaitingApproval Kind = "awaitingApproval"
	Quarantined      Kind = "quarantined"
	Recovered        Kind = "recovered"
	BreakerTripped   Kind = "breakerTripped"
)

// Kinds lists every kind.
func Kinds() []Kind { return []Kind{Stalled, AwaitingApproval, Quarantined, Recovered, BreakerTripped} }

// Event is one thing worth a notification.
type Event struct {
	Kind Kind `json:"kind"`
	// Node is empty when the event concerns a whole pool.
	Node       string `json:"node,omitempty"`
	Pool       string `json:"pool,omitempty"`
	WorkflowID string `json:"workflowId,omitempty"`
	Message    string `json:"message,omitempty"`
}
