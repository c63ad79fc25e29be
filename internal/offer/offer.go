// Package offer tells whether the cluster hands a node's GPUs out again as it did before a reset.
package offer

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/dra"
	"github.com/gpu-recovery/gpu-recovery/internal/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
)

// Before is what the node offered before it was touched.
type Before struct {
	BootID      string `json:"bootId,omitempty"`
	Quarantined bool   `json:"quarantined,omitempty"`
	// Allocatable counts the device plugins' GPU resources.
	Allocatable map[string]int64 `json:"allocatable,omitempty"`
	// Published are the GPUs that a ResourceSlice has.
	Published []gpu.Address `json:"published,omitempty"`
	// Pausable are the labels that the recovery will pause.
	Pausable []string `json:"pausable,omitempty"`
	// Clients are the DaemonSets behind those labels whose pod was ready.
	Clients []string `json:"clients,omitempty"`
	// ClientsShy is set when one of them cannot come back while the taint is on.
	ClientsShy bool `json:"clientsShy,omitempty"`
}

// Note records what the node offers now.
func Note(job drain.Job, s drain.Snapshot) Before {
	before := Before{
		BootID: s.Node.Status.NodeInfo.BootID, Allocatable: allocatable(s.Node), Quarantined: marks.ReadQuarantine(s.Node) != nil,
		Pausable: marks.Pausable(s.Node, append(marks.ClientLabels(job.PauseLabels), marks.DRADriverLabel)),
	}
	for _, device := range dra.NewMap(s.Node.Name, s.Slices, job.Devices, gpu.Addresses(job.Devices)).Affected {
		if !slices.Contains(before.Published, device.GPU) {
			before.Published = append(before.Published, device.GPU)
		}
	}
	for _, pod := range s.Pods {
		if !slices.Contains(before.Pausable, drain.ClientLabel(pod, job.PauseLabels)) {
			continue
		}
		before.ClientsShy = before.ClientsShy || !drain.Tolerates(pod, job.Owner.Taint())
		// Another taint, such as a quarantine, keeps the client away after ours is gone: then nothing will be offered.
		barred := slices.ContainsFunc(s.Node.Spec.Taints, func(t corev1.Taint) bool {
			return t.Effect == corev1.TaintEffectNoSchedule && t.Key != api.TaintInProgress && !drain.Tolerates(pod, t)
		})
		if barred {
			before.Allocatable, before.Published = nil, nil
		} else if drain.IsPodReady(pod) {
			before.Clients = append(before.Clients, daemonSetOf(pod))
		}
	}
	slices.Sort(before.Clients)
	return before
}

// Empty reports whether there is nothing to wait for.
func (b Before) Empty() bool {
	return len(b.Allocatable) == 0 && len(b.Published) == 0 && len(b.Clients) == 0
}

// Check compares the node with what it offered before.
func (b Before) Check(job drain.Job, s drain.Snapshot) []api.Check {
	var checks []api.Check
	// The counts below can be older than the pause, so the clients themselves must be back too.
	for _, client := range b.Clients {
		ready := slices.ContainsFunc(s.Pods, func(pod *corev1.Pod) bool {
			return daemonSetOf(pod) == client && drain.IsPodReady(pod) && pod.DeletionTimestamp == nil
		})
		checks = append(checks, api.Check{Name: "client", Passed: ready, Detail: fmt.Sprintf("DaemonSet %s has a ready pod here: %t", client, ready)})
	}
	now := allocatable(s.Node)
	for _, name := range slices.Sorted(maps.Keys(b.Allocatable)) {
		checks = append(checks, api.Check{
			Name: "allocatable", Passed: now[name] >= b.Allocatable[name],
			Detail: fmt.Sprintf("%s: %d, and %d before", name, now[name], b.Allocatable[name]),
		})
	}
	published := dra.NewMap(s.Node.Name, s.Slices, job.Devices, job.Affected).Affected
	for _, address := range job.Affected {
		if slices.Contains(b.Published, address) {
			checks = append(checks, checkPublished(address, published))
		}
	}
	return checks
}

// CheckRebooted passes once the node is Ready in a new boot.
func (b Before) CheckRebooted(node *corev1.Node) api.Check {
	check := api.Check{Name: "node", Detail: "the kubelet has not reported the new boot"}
	if b.BootID == "" || node.Status.NodeInfo.BootID != b.BootID {
		check.Passed = drain.IsNodeReady(node)
		check.Detail = fmt.Sprintf("Ready after the reboot: %t", check.Passed)
	}
	return check
}

func checkPublished(address gpu.Address, published []dra.Published) api.Check {
	check := api.Check{Name: "resourceslice", GPU: string(address), Detail: "no ResourceSlice has it"}
	for _, device := range published {
		if device.GPU != address {
			continue
		}
		check.Passed, check.Detail = true, "published as "+device.ID.String()
		for _, taint := range device.Taints {
			if taint.Effect != resourcev1.DeviceTaintEffectNone {
				check.Passed, check.Detail = false, fmt.Sprintf("its driver still taints %s with %s", device.ID, taint.Key)
				return check
			}
		}
	}
	return check
}

// ByPlugin reports whether a device plugin hands out GPUs on the node. No DeviceTaintRule stops that.
func ByPlugin(node *corev1.Node) bool { return len(allocatable(node)) > 0 }

func allocatable(node *corev1.Node) map[string]int64 {
	counts := map[string]int64{}
	for name, quantity := range node.Status.Allocatable {
		if gpu.IsResource(string(name)) && quantity.Value() > 0 {
			counts[string(name)] = quantity.Value()
		}
	}
	return counts
}

func daemonSetOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		return pod.Namespace + "/" + owner.Name
	}
	return ""
}
