// Package contract holds the types that Temporal or a Node stores, and the names that the product's
// parts use among themselves. Running workflows and agents of other releases depend on them, so
// JSON keys and names are only ever added.
package contract

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

// HeartbeatEvery is also how soon an activity learns that it was cancelled.
const HeartbeatEvery = 3 * time.Second

// QuietTimeout is the heartbeat timeout that marks a wait that may last for days. It heartbeats
// rarely, since Temporal Cloud bills each one, and the workers themselves notice when its worker is gone.
const QuietTimeout = 4 * time.Minute

// Progress is what a waiting activity signals to its recovery.
type Progress struct {
	ActivityID string `json:"activityId"`
	Report     Report `json:"report"`
}

// FailedChecks returns the checks that did not pass.
func FailedChecks(checks []api.Check) []api.Check {
	return slices.DeleteFunc(slices.Clone(checks), func(check api.Check) bool { return check.Passed })
}

// TaintInput is the input of Taint.
type TaintInput struct {
	Job DrainJob `json:"job"`
	// RecordOnly marks the node without a taint, for a reflash.
	RecordOnly bool   `json:"recordOnly,omitempty"`
	Reason     string `json:"reason,omitempty"`
	// Validates is set when a validation Job follows the reset.
	Validates bool `json:"validates,omitempty"`
}

// TaintResult has the marks of another run, which must be cleared first, or else what the node offered.
type TaintResult struct {
	Other  *UndoRecord `json:"other,omitempty"`
	Before Baseline    `json:"before"`
	// Tolerating is for DrainJob.
	Tolerating map[types.UID]types.UID `json:"tolerating,omitempty"`
}

// PauseInput is the input of PauseClients.
type PauseInput struct {
	Owner  Owner    `json:"owner"`
	Labels []string `json:"labels"`
	// DaemonSets are the clients that no label places.
	DaemonSets []string `json:"daemonSets,omitempty"`
}

// ResumeInput is the input of ResumeClients.
type ResumeInput struct {
	Owner Owner `json:"owner"`
	// Untaint is for clients that do not tolerate the taint.
	Untaint bool `json:"untaint,omitempty"`
}

// ConfirmInput is the input of ConfirmDrained.
type ConfirmInput struct {
	Job    DrainJob   `json:"job"`
	Method api.Method `json:"method"`
	Number int        `json:"number"`
	// Reset is recorded with a deadline: Allowed, from the last moment at which it may begin.
	Reset   ResetRecord   `json:"reset"`
	Allowed time.Duration `json:"allowed"`
}

// BaselineInput is the input of AwaitOffered, AwaitNodeReady and RestartClients.
type BaselineInput struct {
	Job    DrainJob `json:"job"`
	Before Baseline `json:"before"`
	// Timeout is zero to check once, with no wait.
	Timeout time.Duration `json:"timeout"`
}

// QuarantineInput is the input of Quarantine.
type QuarantineInput struct {
	Owner  Owner         `json:"owner"`
	Reason string        `json:"reason"`
	GPUs   []gpu.Address `json:"gpus,omitempty"`
	// BootID tells the same machine from another, should the Node have been replaced.
	BootID string `json:"bootId,omitempty"`
	// Devices, every GPU of the node, is given when the other GPUs should stay in service.
	Devices []gpu.Device `json:"devices,omitempty"`
}

// GuardInput is the input of a node's guard workflow.
type GuardInput struct {
	Owner Owner `json:"owner"`
	// Pool is signalled when the node is free. A sweep has none.
	Pool string `json:"pool,omitempty"`
	// Sweep is set when the owner has closed already, so the guard does not wait for that.
	Sweep bool `json:"sweep,omitempty"`
}

// ValidationInput is one run of the policy's validation Job.
type ValidationInput struct {
	Owner Owner      `json:"owner"`
	Spec  Validation `json:"spec"`
	// Number is the reset's.
	Number int      `json:"number"`
	GPUs   []string `json:"gpus"`
	// Groups own the device nodes of the node's GPUs, of which the pod may get any.
	Groups []int64 `json:"groups,omitempty"`
}

// OrderFresh is how long the cluster's last check stays good for beginning a reset.
const OrderFresh = 10 * time.Second

// ProofLasts is how long an answer that a step is still wanted allows it to act, from the moment of asking.
const ProofLasts = 3 * time.Second

// InspectInput is the input of InspectGPUs.
type InspectInput struct {
	GPUs    []string     `json:"gpus"`
	Methods []api.Method `json:"methods"`
}

// HoldersInput is the input of AwaitHolders.
type HoldersInput struct {
	GPUs  []gpu.Address `json:"gpus"`
	Known []gpu.Holder  `json:"known,omitempty"`
	// Spared are the UIDs of the pods whose processes do not count.
	Spared []string `json:"spared,omitempty"`
	// Quiet is how long a change that still leaves holders is kept back.
	Quiet time.Duration `json:"quiet,omitempty"`
}

// VerifyInput is the input of Verify.
type VerifyInput struct {
	Before  []gpu.Device  `json:"before"`
	Timeout time.Duration `json:"timeout"`
}
