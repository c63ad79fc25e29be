package api

import "time"

// TaintRollout is on the nodes that a rollout has yet to finish. Its effect is PreferNoSchedule.
const TaintRollout = "gpu-recovery/rollout"

// RolloutPlanWorkflow takes a Rollout, returns a RolloutPlan, and changes nothing.
const RolloutPlanWorkflow = "GPURolloutPlan"

// Rollout is the input of a rollout: one recovery for each selected node. An unknown key is an error.
type Rollout struct {
	// Selector is a label selector, as kubectl takes it. Empty is an error. It is read once, at the start.
	Selector string `json:"selector"`
	// GPUs, Method, Reason and Drain are as in a Request.
	GPUs   []string `json:"gpus"`
	Method Method   `json:"method,omitempty"`
	Reason string   `json:"reason,omitempty"`
	Drain  Drain    `json:"drain,omitzero"`
	// MaxFailures is how many nodes must fail for the rollout to halt. Unset, the first does.
	MaxFailures int `json:"maxFailures,omitempty"`
}

// RolloutPhase is where a rollout stands.
type RolloutPhase string

// The phases. The last four are final.
const (
	RolloutSelecting RolloutPhase = "Selecting"
	RolloutRunning   RolloutPhase = "Running"
	RolloutPaused    RolloutPhase = "Paused"
	// RolloutAwaitingApproval ends with SignalApprove, which covers every gate of the rollout.
	RolloutAwaitingApproval RolloutPhase = "AwaitingApproval"
	// RolloutStopping waits, after a halt or a cancel, for the recoveries that have begun.
	RolloutStopping RolloutPhase = "Stopping"
	// RolloutCompleted means that every node recovered. Only it closes the workflow as Completed.
	RolloutCompleted RolloutPhase = "Completed"
	RolloutFailed    RolloutPhase = "Failed"
	RolloutHalted    RolloutPhase = "Halted"
	RolloutCanceled  RolloutPhase = "Canceled"
)

// RolloutStatus answers a rollout's status query, and is its result. A rollout
// that does not complete carries it in the details of its error.
type RolloutStatus struct {
	WorkflowID  string       `json:"workflowId"`
	Selector    string       `json:"selector"`
	Method      Method       `json:"method,omitempty"`
	MaxFailures int          `json:"maxFailures"`
	Phase       RolloutPhase `json:"phase"`
	Message     string       `json:"message,omitempty"`
	// Approved is set once the whole rollout is. ApproveBy is when the first gate that waits will expire.
	Approved  bool      `json:"approved,omitempty"`
	ApproveBy time.Time `json:"approveBy,omitzero"`
	// Actions are what people did to it.
	Actions []Action `json:"actions,omitempty"`

	// Each of the Nodes is recovered, failed, waiting or running.
	Nodes     int           `json:"nodes"`
	Recovered int           `json:"recovered"`
	Failed    int           `json:"failed"`
	Waiting   int           `json:"waiting"`
	Running   []RolloutNode `json:"running"`
	// Failures lists the first hundred.
	Failures []RolloutNode `json:"failures"`

	StartedAt time.Time `json:"startedAt"`
	EndedAt   time.Time `json:"endedAt,omitzero"`
}

// RolloutNode is one recovery of a rollout.
type RolloutNode struct {
	Node       string `json:"node"`
	WorkflowID string `json:"workflowId"`
	Message    string `json:"message,omitempty"`
}

// RolloutPlan is the order that a rollout would take if no pod moved, and what that costs.
type RolloutPlan struct {
	Selector string `json:"selector"`
	Method   Method `json:"method"`
	Nodes    int    `json:"nodes"`
	// Steps are in order within each pool. The pools go side by side.
	Steps []RolloutStep `json:"steps"`
	// Workloads lists the 500 with the most GPUs. The totals count them all.
	Workloads      []RolloutWorkload `json:"workloads"`
	TotalWorkloads int               `json:"totalWorkloads"`
	GPUs           int               `json:"gpus"`
	Interruptions  int               `json:"interruptions"`
}

// RolloutStep is nodes that go at the same time.
type RolloutStep struct {
	Pool  string   `json:"pool"`
	Nodes []string `json:"nodes"`
	// Interruptions counts the workloads that it evicts from. Workloads names the largest, in the first 500 steps that have any.
	Interruptions int      `json:"interruptions"`
	Workloads     []string `json:"workloads,omitempty"`
	// GPUs lose their work: all of a gang's, and those of the other pods that are evicted.
	GPUs int `json:"gpus"`
}

// RolloutWorkload is a workload, with the number of steps that evict from it.
type RolloutWorkload struct {
	Workload
	Interruptions int `json:"interruptions"`
}
