package contract

import "github.com/gpu-recovery/gpu-recovery/api"

const (
	// SignalAction brings a recovery the api.Action of its pool or its rollout, for the record. It changes nothing else.
	SignalAction = "action"
	// KeyIntent is where the CLI puts an api.Intent beside an input in which an earlier release would
	// refuse it: in the memo of a quarantine or a release, and in the metadata of a force's payload.
	KeyIntent = "intent"

	// PauseAllWorkflow is open from a pause of all pools to its end.
	PauseAllWorkflow = "GPUPauseAll"
	// PauseAllID is its workflow ID.
	PauseAllID = "gpu-recovery-pause-all"
	// MemoPause has its api.Action, so that this is set and read without a worker.
	MemoPause = "pause"
)

// ActionTarget is what an action was done to. It begins the reason of the action's event.
type ActionTarget string

// The targets. A pool and a rollout are no Kubernetes objects, so their events name these as the kind.
const (
	OnRecovery ActionTarget = "GPURecovery"
	OnNode     ActionTarget = "GPUNode"
	OnPool     ActionTarget = "GPUPool"
	OnRollout  ActionTarget = "GPURollout"
)

// ActionNote is the input of RecordAction.
type ActionNote struct {
	Action api.Action   `json:"action"`
	Target ActionTarget `json:"target"`
	// Name is the pool's, the node's, or the workflow's ID.
	Name string `json:"name"`
	// Node gets the event, and its GPUs the entry in their records. A pool and a rollout have neither.
	Node string   `json:"node,omitempty"`
	GPUs []string `json:"gpus,omitempty"`
}
