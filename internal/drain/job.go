// Package drain decides which pods leave a node, moves them within their
// budgets, and says what is still in the way.
package drain

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/request"
)

// Job is one node's drain.
type Job struct {
	Owner          marks.Owner   `json:"owner"`
	Options        request.Drain `json:"options"`
	KeepNamespaces []string      `json:"keepNamespaces,omitempty"`
	// PauseLabels are the policy's, beside the GPU Operator's.
	PauseLabels []string `json:"pauseLabels,omitempty"`

	// Devices is every GPU of the node; Affected, those that the reset reaches.
	Devices  []gpu.Device  `json:"devices,omitempty"`
	Affected []gpu.Address `json:"affected,omitempty"`
	// Assigned is the kubelet's account of device plugin GPUs, good for pods made before AssignedAt.
	Assigned   map[string][]gpu.Address `json:"assigned,omitempty"`
	AssignedAt time.Time                `json:"assignedAt,omitzero"`
	// Holders are reported beside the cluster's own blockers, with their pods named.
	Holders []gpu.Holder `json:"holders,omitempty"`
	// Also are reported as they are.
	Also []api.Blocker `json:"also,omitempty"`

	Force Force `json:"force,omitempty"`
}

// Force is how far the operator has overridden the drain.
type Force int

// The degrees of force.
const (
	ForceNone Force = iota
	// ForceDelete deletes the pods that may not be evicted.
	ForceDelete
	// ForceNow also stops waiting for pods and claims.
	ForceNow
)

// Snapshot is a node's part of the cluster at one moment. Its objects are read-only.
type Snapshot struct {
	// Node is nil when there is none of that name.
	Node    *corev1.Node
	Pods    []*corev1.Pod
	Budgets []*policyv1.PodDisruptionBudget
	Slices  []*resourcev1.ResourceSlice
	Claims  []*resourcev1.ResourceClaim
}
