package api

import "time"

// QuarantineWorkflow takes a Quarantine and returns a Quarantined.
const QuarantineWorkflow = "GPUQuarantineByHand"

// Quarantine asks to keep new work off a node until it is released.
type Quarantine struct {
	Node   string `json:"node"`
	Reason string `json:"reason,omitempty"`
	// User is as in an Intent.
	User string `json:"user,omitempty"`
	// GPUs are the PCI addresses or UUIDs of those that are in doubt. The whole node is tainted either way.
	GPUs []string `json:"gpus,omitempty"`
}

// Quarantined is the result of a Quarantine.
type Quarantined struct {
	Node string `json:"node"`
	// Already is set when the node was quarantined before. Reason, User and Since are then that quarantine's.
	Already bool      `json:"already"`
	Reason  string    `json:"reason"`
	User    string    `json:"user,omitempty"`
	Since   time.Time `json:"since"`
	GPUs    []string  `json:"gpus,omitempty"`
}
