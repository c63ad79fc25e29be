package api

import "time"

// NodeState says whether a node's GPUs are at work. Every command takes it from the marks on the Node.
type NodeState string

// The states. Of those that apply to a node, the last one counts.
const (
	StateInService   NodeState = "in-service"
	StateSuspect     NodeState = "suspect"
	StateQuarantined NodeState = "quarantined"
	StateHandedOver  NodeState = "handed-over"
	StateRecovering  NodeState = "recovering"
)

// StateUnknown is what a command says when it could not read the Node.
const StateUnknown NodeState = "unknown"

// StatusWorkflow takes a FleetQuery and returns a Fleet. It changes nothing.
const StatusWorkflow = "GPUStatus"

// BlockerHandOver is what keeps a quarantined node from being handed over. Its name is the node's.
const BlockerHandOver BlockerKind = "HandOver"

// FleetQuery asks for every node that needs attention, or for one node in any state.
type FleetQuery struct {
	// Node is read from the API server itself. Its answer leaves out recoveries and pools.
	Node string `json:"node,omitempty"`
	// After is the Next of the answer before.
	After string `json:"after,omitempty"`
}

// Fleet is the nodes that are out of service or wait for a recovery.
type Fleet struct {
	Nodes       []NodeStatus `json:"nodes"`
	PausedPools []PausedPool `json:"pausedPools"`
	// Managed counts all nodes, in any state.
	Managed int `json:"managed"`
	// Warnings say what could not be read, and so may be missing.
	Warnings []string `json:"warnings,omitempty"`
	// NoWorker is set by a command that found no worker. Nodes then has only those with a running recovery, in StateUnknown.
	NoWorker bool `json:"noWorker,omitempty"`
	// Next is set when more nodes follow than one of Temporal's payloads holds.
	Next string `json:"next,omitempty"`
}

// PausedPool is a pool that starts no recovery.
type PausedPool struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// NodeStatus is a node's state, and what keeps it there.
type NodeStatus struct {
	Node  string    `json:"node"`
	State NodeState `json:"state"`
	// Since is zero when the marks do not say.
	Since    time.Time `json:"since"`
	Reason   string    `json:"reason"`
	Blockers []Blocker `json:"blockers"`
	Pool     string    `json:"pool,omitempty"`
	GPUs     []string  `json:"gpus,omitempty"`
	// Waiting is set while a recovery is queued or awaits approval. Without a fence, the node is in service meanwhile.
	Waiting    bool   `json:"waiting,omitempty"`
	WorkflowID string `json:"workflowId,omitempty"`
	Phase      Phase  `json:"phase,omitempty"`
	// Soft is set for a fence that only asks the scheduler to prefer other nodes.
	Soft bool `json:"soft,omitempty"`
	// DevicesOnly is set for a quarantine that leaves the node's other GPUs at work.
	DevicesOnly bool `json:"devicesOnly,omitempty"`
	// Deleted is set for a node that was handed over and is gone, until it is replaced.
	Deleted bool `json:"deleted,omitempty"`
}

// NodeReport is what `status NODE` prints: the node's present state, beside its latest recovery if it has one.
type NodeReport struct {
	State         NodeState `json:"state"`
	StateSince    time.Time `json:"stateSince,omitzero"`
	StateReason   string    `json:"stateReason,omitempty"`
	StateBlockers []Blocker `json:"stateBlockers,omitempty"`
	// LastAction is the latest that a person did to the node or to one of its recoveries.
	LastAction Action `json:"lastAction,omitzero"`
	Status
}
