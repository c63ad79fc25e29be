package contract

import (
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// RolloutID names a rollout through all its runs.
type RolloutID struct {
	WorkflowID string `json:"workflowId"`
	FirstRun   string `json:"firstRun"`
}

// RolloutState is all that a rollout remembers.
type RolloutState struct {
	Input     api.Rollout `json:"input"`
	StartedAt time.Time   `json:"startedAt"`
	// Pools is nil until the nodes are selected.
	Pools     []RolloutPool     `json:"pools,omitempty"`
	Running   []RolloutRecovery `json:"running,omitempty"`
	Recovered int               `json:"recovered,omitempty"`
	Failed    int               `json:"failed,omitempty"`
	Failures  []api.RolloutNode `json:"failures,omitempty"`
	Paused    bool              `json:"paused,omitempty"`
	Canceled  bool              `json:"canceled,omitempty"`
	Actions   []api.Action      `json:"actions,omitempty"`
	// StoppedBy is the cancel or the pause that is in force, and ApprovedBy the approval. Each is zero if its sender is unknown.
	StoppedBy  api.Action `json:"stoppedBy,omitzero"`
	ApprovedBy api.Action `json:"approvedBy,omitzero"`

	// Approved covers every gate. Asked has the methods whose gate has been announced.
	Approved bool         `json:"approved,omitempty"`
	Asked    []api.Method `json:"asked,omitempty"`

	// Evicting is set once a node with work has been chosen.
	Evicting bool `json:"evicting,omitempty"`
	// Steered is set while nodes may have the rollout's taint. Finished are those that have ended, and still have it.
	Steered  bool     `json:"steered,omitempty"`
	Finished []string `json:"finished,omitempty"`
}

// RolloutPool has the selected nodes of one pool that wait for their turn.
type RolloutPool struct {
	Name    string   `json:"name"`
	Waiting []string `json:"waiting,omitempty"`
	// ReviewAt is when to check that the nodes whose recoveries wait are still the best to go next.
	ReviewAt time.Time `json:"reviewAt,omitzero"`
}

// RolloutRecovery is one that has been started and has not ended.
type RolloutRecovery struct {
	Owner Owner  `json:"owner"`
	Pool  string `json:"pool"`
	// Recall is the strongest request to stop that has been sent to it.
	Recall Recall `json:"recall,omitempty"`
	// RecalledBy is the pause or the cancel behind that. Only the input of RecallRecovery has it.
	RecalledBy api.Action `json:"recalledBy,omitzero"`
	// Idleness is its node's when it was chosen.
	Idleness Idleness `json:"idleness,omitempty"`
	// Gate is where it awaits approval. Approved is set once it has been given the rollout's.
	Gate     Gate `json:"gate,omitzero"`
	Approved bool `json:"approved,omitempty"`
}

// Gate tells a rollout that a node's recovery awaits approval. Without a method, it says that it no longer does.
type Gate struct {
	Node    string     `json:"node"`
	Method  api.Method `json:"method,omitempty"`
	Expires time.Time  `json:"expires,omitzero"`
	// Work is for the notification, and is not kept.
	Work *api.Work `json:"work,omitempty"`
}

// RolloutPart is what a rollout tells a recovery that it starts.
type RolloutPart struct {
	Approved bool     `json:"approved,omitempty"`
	Together Together `json:"together,omitzero"`
	// Approval says who approved, if that is known.
	Approval api.Action `json:"approval,omitzero"`
}

// Idleness is how little a drain of a node would evict. The idler nodes go first.
type Idleness int

// The kinds of node. One that holds a part of a gang is Busy.
const (
	Busy Idleness = iota
	NoGPUWork
	Idle
)

// Batch is nodes that go together or not at all.
type Batch struct {
	Nodes    []string `json:"nodes"`
	Idleness Idleness `json:"idleness,omitempty"`
}

// ChoiceInput is the input of ChooseNodes.
type ChoiceInput struct {
	Rollout api.Rollout       `json:"rollout"`
	Pool    string            `json:"pool"`
	Waiting []string          `json:"waiting"`
	Running []RolloutRecovery `json:"running,omitempty"`
	// Elsewhere counts the rollout's recoveries in other pools.
	Elsewhere int `json:"elsewhere,omitempty"`
}

// Choice is the nodes of a pool to begin on now.
type Choice struct {
	Batches []Batch `json:"batches,omitempty"`
	// OpensAt is zero while a maintenance window is open.
	OpensAt time.Time `json:"opensAt,omitzero"`
}

// SteerInput is the input of SteerWork.
type SteerInput struct {
	Rollout RolloutID `json:"rollout"`
	Nodes   []string  `json:"nodes"`
	// Away puts the rollout's marks on the nodes. Without it they come off.
	Away bool `json:"away,omitempty"`
}

// Recall is a request that a recovery stop.
type Recall int

// The recalls, from the mildest.
const (
	NoRecall Recall = iota
	// RecallIfNotBegun stops only a recovery that has not touched its node.
	RecallIfNotBegun
	// RecallTooLate replaces RecallIfNotBegun on a recovery that had begun, and goes on.
	RecallTooLate
	RecallAlways
)

// Outcome is how a recovery ended.
type Outcome struct {
	Phase api.Phase `json:"phase"`
	// Kind is the type of the error that ended it, if one did.
	Kind    string    `json:"kind,omitempty"`
	Message string    `json:"message,omitempty"`
	EndedAt time.Time `json:"endedAt"`
	// Withdrawn is set when it was canceled by SignalWithdraw.
	Withdrawn bool `json:"withdrawn,omitempty"`
	// Reset is nil when no GPU was touched.
	Reset *ResetSpan `json:"reset,omitempty"`
}

// ResetSpan spans all of a recovery's attempts. Its times are by the node's clock, where the agent gave them.
type ResetSpan struct {
	GPUs  []string  `json:"gpus"`
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
}
