package drain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/dra"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

// usesAffectedGPU errs towards yes: when use cannot be told, asking for any GPU counts.
func (j Job) usesAffectedGPU(pod *corev1.Pod, holds []dra.Hold) bool {
	if slices.ContainsFunc(holds, func(h dra.Hold) bool { return h.UsedBy(pod) }) {
		return true
	}
	// The kubelet knows pods by name, so its account says nothing of a pod made since.
	if assigned, told := j.Assigned[nameOf(pod)]; told && pod.CreationTimestamp.Time.Before(j.AssignedAt) {
		return slices.ContainsFunc(assigned, func(a gpu.Address) bool { return slices.Contains(j.Affected, a) })
	}
	return asksPluginForGPU(pod)
}

// asksPluginForGPU leaves out the extended resources that DRA serves, since their claim tells.
func asksPluginForGPU(pod *corev1.Pod) bool {
	servedByDRA := map[string]bool{}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		for _, mapping := range extended.RequestMappings {
			servedByDRA[mapping.ResourceName] = true
		}
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for name, quantity := range container.Resources.Limits {
			if gpu.IsResource(string(name)) && !quantity.IsZero() && !servedByDRA[string(name)] {
				return true
			}
		}
	}
	return false
}
