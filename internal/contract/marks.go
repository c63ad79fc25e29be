package contract

import (
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

// Owner is one run of a recovery, on one node.
type Owner struct {
	Node string `json:"node"`
	// NodeUID is empty when any node of that name is meant.
	NodeUID    types.UID `json:"nodeUid,omitempty"`
	WorkflowID string    `json:"workflowId,omitempty"`
	Run        string    `json:"run"`
}

// ByHand reports whether this is a taint with no value. No run sets one, so it is someone else's.
func (o Owner) ByHand() bool { return o.Run == "" }

// Errors that end a recovery.
var (
	ErrNodeGone  = errors.New("the node was deleted, or replaced under the same name")
	ErrTaintLost = errors.New("the taint " + api.TaintInProgress + " was removed from the node by someone else, and there is no reset without it")
)

// ErrUnconfirmed stops a step that may have come too late. One that is still wanted is tried again.
var ErrUnconfirmed = errors.New("no word from Temporal that the step is still wanted")

// UndoRecord is what a run has done to its node. It outlives a terminated workflow.
type UndoRecord struct {
	Owner
	// Paused maps each paused label to its earlier value.
	Paused map[string]string `json:"paused,omitempty"`
	// Stopped are the DaemonSets whose pods the run keeps off the node.
	Stopped []string `json:"stopped,omitempty"`
	// Annotations and Labels are what the run has set for other controllers: its holds, and the reason for its cordon.
	Annotations map[string]Overwrite `json:"annotations,omitempty"`
	Labels      map[string]Overwrite `json:"labels,omitempty"`
	// Cordoned is set when the cordon is the run's own.
	Cordoned bool `json:"cordoned,omitempty"`
	// Since is when the run marked the node, and Reason its request's. RecordOnly is set when it set no taint.
	Since      time.Time `json:"since,omitzero"`
	Reason     string    `json:"reason,omitempty"`
	RecordOnly bool      `json:"recordOnly,omitempty"`
	// Reset is set before a reset is sent, so without it none can be running.
	Reset *ResetRecord `json:"reset,omitempty"`
}

// ResetRecord is what the guard needs to finish and verify a reset whose recovery has died.
type ResetRecord struct {
	Deadline time.Time `json:"deadline"`
	// Devices are the affected GPUs as they were before.
	Devices []gpu.Device `json:"devices"`
	Offered Baseline     `json:"offered,omitzero"`
	// VerifyTimeout is the policy's, or zero.
	VerifyTimeout time.Duration `json:"verifyTimeout,omitempty"`
	// Unproven is set when a validation Job has yet to pass. The guard does not run one.
	Unproven bool `json:"unproven,omitempty"`
}

// Baseline is what the node offered before it was touched.
type Baseline struct {
	BootID      string `json:"bootId,omitempty"`
	Quarantined bool   `json:"quarantined,omitempty"`
	// Allocatable and Capacity count the device plugins' GPU resources. Capacity includes the unhealthy ones.
	Allocatable map[string]int64 `json:"allocatable,omitempty"`
	Capacity    map[string]int64 `json:"capacity,omitempty"`
	// Published are the GPUs that a ResourceSlice has.
	Published []gpu.Address `json:"published,omitempty"`
	// Pausable are the labels that the recovery will pause.
	Pausable []string `json:"pausable,omitempty"`
	// Stopped are the DaemonSets that it will stop without a label.
	Stopped []string `json:"stopped,omitempty"`
	// Clients are the DaemonSets of both kinds whose pod was ready.
	Clients []string `json:"clients,omitempty"`
	// ClientsLackToleration is set when one of them cannot come back while the taint is on.
	ClientsLackToleration bool `json:"clientsShy,omitempty"`
	// Publishers are the other DaemonSets that hand out the GPUs' DRM nodes by number.
	Publishers []string `json:"publishers,omitempty"`
	// PublishersLackToleration is ClientsLackToleration for them. PublishersBlockedByTaint is set when another taint would keep one away too.
	PublishersLackToleration bool `json:"publishersShy,omitempty"`
	PublishersBlockedByTaint bool `json:"publishersBarred,omitempty"`
}

// AfterRestart is what to expect once the publishers have been stopped too.
func (o Baseline) AfterRestart() Baseline {
	withPublishers := func(list []string) []string {
		return slices.Compact(slices.Sorted(slices.Values(slices.Concat(list, o.Publishers))))
	}
	o.Stopped, o.ClientsLackToleration = withPublishers(o.Stopped), o.ClientsLackToleration || o.PublishersLackToleration
	if o.PublishersBlockedByTaint {
		o.Capacity, o.Published = nil, nil
	} else {
		o.Clients = withPublishers(o.Clients)
	}
	return o
}

// Empty reports whether there is nothing to wait for.
func (o Baseline) Empty() bool {
	return len(o.Capacity) == 0 && len(o.Published) == 0 && len(o.Clients) == 0
}

// Quarantine is the reason on a quarantined node.
type Quarantine struct {
	Reason     string    `json:"reason"`
	GPUs       []string  `json:"gpus,omitempty"`
	WorkflowID string    `json:"workflowId,omitempty"`
	Since      time.Time `json:"since,omitzero"`
	// Release is the command that lifts it.
	Release string `json:"release,omitempty"`
	// DevicesOnly is set while DeviceTaintRules stand in for the node's taint.
	DevicesOnly bool `json:"devicesOnly,omitempty"`
	// HandedOver is when the machine was handed over to whatever replaces it.
	HandedOver time.Time `json:"handedOver,omitzero"`
	// User is set on a quarantine by hand. Reason then begins with it, for all that shows only the reason.
	User string `json:"user,omitempty"`
}

// SetIntent says who quarantined the node by hand, and why.
func (q *Quarantine) SetIntent(i api.Intent) {
	q.User = i.User
	q.Reason = q.byUser() + i.Reason
}

// Intent has the reason as it was given.
func (q Quarantine) Intent() api.Intent {
	return api.Intent{User: q.User, Reason: strings.TrimPrefix(q.Reason, q.byUser())}
}

func (q Quarantine) byUser() string {
	if q.User == "" {
		return ""
	}
	return "by " + q.User + ": "
}

// KeptQuarantine is a quarantine as it is remembered apart from its Node.
type KeptQuarantine struct {
	Node string `json:"node"`
	// NodeUID and BootID are those of the Node that last carried it.
	NodeUID    types.UID  `json:"nodeUid,omitempty"`
	BootID     string     `json:"bootId,omitempty"`
	Quarantine Quarantine `json:"quarantine,omitzero"`
	// DeviceRules is set when DeviceTaintRules are part of it. They outlive the Node.
	DeviceRules bool      `json:"deviceRules,omitempty"`
	AbsentSince time.Time `json:"absentSince,omitzero"`
}

// Empty reports whether there is no quarantine to keep.
func (k KeptQuarantine) Empty() bool { return k.NodeUID == "" }

// OperatorLabelPrefix begins the node labels that place the GPU Operator's components.
const OperatorLabelPrefix = "nvidia.com/gpu.deploy."

// DRADriverLabel is paused last: without the driver, pods cannot give their devices back.
const DRADriverLabel = OperatorLabelPrefix + "dra-driver"

// ClientLabels lists the labels of the GPU Operator's components that hold a GPU open,
// then the policy's own. The DRA driver's is not among them.
func ClientLabels(extra []string) []string {
	var keys []string
	for _, name := range []string{"device-plugin", "dcgm", "dcgm-exporter", "gpu-feature-discovery", "dcgm-dra", "dcgm-exporter-dra", "client"} {
		keys = append(keys, OperatorLabelPrefix+name)
	}
	return slices.DeleteFunc(append(keys, extra...), func(key string) bool { return key == DRADriverLabel })
}
