package contract

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// Settings are what a recovery keeps from its start, whatever happens to the policy.
type Settings struct {
	NodeUID    types.UID    `json:"nodeUid"`
	Pool       string       `json:"pool"`
	Drain      DrainOptions `json:"drain"`
	Defaults   Defaults     `json:"defaults"`
	Rule       Rule         `json:"rule,omitzero"`
	Approval   Approval     `json:"approval,omitzero"`
	Searchable bool         `json:"searchable,omitempty"`
	// Busy is set when another recovery had marked the node.
	Busy bool `json:"busy,omitempty"`
	// Work is what a drain would have cost at the start.
	Work api.Work `json:"work,omitzero"`
}

// Kept returns the namespaces that are not drained.
func (d Defaults) Kept() []string {
	if d.KeepNamespaces == nil {
		return []string{"kube-system"}
	}
	return d.KeepNamespaces
}

// Defaults apply to every recovery.
type Defaults struct {
	// Mode applies where neither the pool nor the rule has one. Unset means active.
	Mode  Mode      `json:"mode,omitempty"`
	Drain api.Drain `json:"drain,omitzero"`
	// KeepNamespaces are not drained. Nil means kube-system; empty means none.
	KeepNamespaces []string `json:"keepNamespaces,omitzero"`
	// PauseLabels are node labels that place further GPU clients, beside the GPU Operator's.
	PauseLabels []string `json:"pauseLabels,omitempty"`
	// TeamLabels are the pod labels that tell whose a workload is.
	TeamLabels []string `json:"teamLabels,omitempty"`
	// Clients are further DaemonSets to stop for a reset, beside the vendors' own.
	Clients []DeclaredClient `json:"clients,omitempty"`
	// ResetTimeout replaces each method's own deadline.
	ResetTimeout Duration `json:"resetTimeout,omitzero"`
	// VerifyTimeout is how long a GPU may take to pass its checks.
	VerifyTimeout  Duration       `json:"verifyTimeout,omitzero"`
	Validation     *Validation    `json:"validation,omitempty"`
	RepeatOffender RepeatOffender `json:"repeatOffender,omitzero"`
	// HandOver applies to the pools that have none of their own.
	HandOver *HandOver `json:"handOver,omitempty"`
}

// DeclaredClient declares DaemonSets whose pod is stopped for a reset, and brought back after it. It has either a name or a selector.
type DeclaredClient struct {
	// DaemonSet is NAMESPACE/NAME.
	DaemonSet string `json:"daemonSet,omitempty"`
	// Selector is matched with the labels of DaemonSets' pods.
	Selector string `json:"selector,omitempty"`
	// DRADriver stops it last, after the claims are released.
	DRADriver bool `json:"draDriver,omitempty"`
}

// Validation is a Job that must pass on the node after a reset.
type Validation struct {
	// Namespace is the worker's own when empty.
	Namespace string   `json:"namespace,omitempty"`
	Image     string   `json:"image"`
	Command   []string `json:"command,omitempty"`
	Args      []string `json:"args,omitempty"`
	// Resources are the container's limits, such as nvidia.com/gpu: 1.
	Resources map[string]intstr.IntOrString `json:"resources,omitempty"`
	// ResourceClaimTemplate gives the pod its GPUs through DRA.
	ResourceClaimTemplate string   `json:"resourceClaimTemplate,omitempty"`
	RuntimeClassName      string   `json:"runtimeClassName,omitempty"`
	Timeout               Duration `json:"timeout,omitzero"`
	// RunAsRoot gives up Pod Security's restricted profile, for an image that needs root.
	RunAsRoot bool `json:"runAsRoot,omitempty"`
}

// Rule turns a fault into a recovery.
type Rule struct {
	Name string `json:"name"`
	When When   `json:"when"`
	// Mode replaces the default one. Where the pool has one too, shadow wins.
	Mode Mode `json:"mode,omitempty"`
	// GPUs are used when the trigger names none.
	GPUs []string `json:"gpus,omitempty"`
	// Methods replace the vendor's ladder.
	Methods []api.Method `json:"methods,omitempty"`
	Drain   api.Drain    `json:"drain,omitzero"`
	Limit   Limit        `json:"limit,omitzero"`
	Action  Action       `json:"action,omitempty"`
	// Approve holds each recovery until the approve signal.
	Approve       bool `json:"approve,omitempty"`
	IgnoreWindows bool `json:"ignoreWindows,omitempty"`
	// Fence, when false, leaves the node in scheduling until the recovery taints it.
	Fence *bool `json:"fence,omitempty"`
	// Message is for the operator: it goes into the notification and the quarantine's reason.
	Message string `json:"message,omitempty"`
}

// When is a rule's trigger. It has exactly one of nodeCondition, deviceTaint, xid, kernel, check and alert.
type When struct {
	NodeCondition string  `json:"nodeCondition,omitempty"`
	DeviceTaint   string  `json:"deviceTaint,omitempty"`
	Xid           XidList `json:"xid,omitzero"`
	Kernel        string  `json:"kernel,omitempty"`
	Check         string  `json:"check,omitempty"`
	Alert         string  `json:"alert,omitempty"`
	// Status is the status of the node condition that is the fault. Unset means True.
	Status string `json:"status,omitempty"`
	// Reason has the reasons of the node condition that count. Unset means all.
	Reason ReasonList `json:"reason,omitempty"`
	// For is how long the alert is pending before it fires.
	For *Duration `json:"for,omitempty"`
}

// ReasonList is reasons of a node condition, in which * stands for any text.
type ReasonList []string

// XidList is the Xids that a rule matches: numbers in decimal, and classes.
type XidList []string

// Trigger is a fault as rules see it. One field is set. Advice goes with Xid 154, and Status and Reason with a condition.
type Trigger struct {
	// NodeCondition is a condition's type, and DeviceTaint a taint's key.
	NodeCondition string `json:"nodeCondition,omitempty"`
	DeviceTaint   string `json:"deviceTaint,omitempty"`
	Xid           int    `json:"xid,omitempty"`
	Advice        int    `json:"advice,omitempty"`
	// Kernel is a gpu.KernelKind, and Alert the label alertname.
	Kernel string `json:"kernel,omitempty"`
	Alert  string `json:"alert,omitempty"`
	// Check names the agent's periodic check that failed.
	Check string `json:"check,omitempty"`
	// Status is empty for True.
	Status string `json:"status,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Action is what a rule does.
type Action string

// The actions. Empty means ActionRecover.
const (
	ActionRecover Action = "recover"
	// ActionReport only says that the fault was seen.
	ActionReport Action = "report"
	// ActionQuarantine is for faults that need a repair by hand: drain, quarantine, notify, and wait for a release.
	ActionQuarantine Action = "quarantine"
)

// Mode says whether faults are acted on.
type Mode string

// The modes.
const (
	ModeActive Mode = "active"
	// ModeShadow only tells what a rule would have done.
	ModeShadow Mode = "shadow"
)

// Limit is how often a rule may recover one node.
type Limit struct {
	Runs int      `json:"runs,omitempty"`
	Per  Duration `json:"per,omitzero"`
}

// InForce returns the limit with its defaults filled in.
func (l Limit) InForce() (runs int, per time.Duration) {
	return cmp.Or(l.Runs, defaultRuns), l.Per.Or(defaultRunsPer)
}

const defaultRuns, defaultRunsPer = 3, 5 * time.Hour

// ExpiryInForce returns how long a gate waits.
func (a Approval) ExpiryInForce() time.Duration { return a.Expiry.Or(defaultExpiry) }

// Approval gates methods behind the approve signal.
type Approval struct {
	Methods []api.Method `json:"methods,omitempty"`
	// Expiry is how long any gate waits before the recovery fails.
	Expiry Duration `json:"expiry,omitzero"`
}

const defaultExpiry = 24 * time.Hour

// Duration is written as a string such as "90s".
type Duration time.Duration

// Or returns the duration, or the fallback when it is unset.
func (d Duration) Or(fallback time.Duration) time.Duration {
	if d == 0 {
		return fallback
	}
	return time.Duration(d)
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(text.Duration(time.Duration(d))), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

// DefaultValidationTimeout is how long a validation Job may take unless the policy says.
const DefaultValidationTimeout = 10 * time.Minute
