package drain

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// KubeVirt's webhook refuses the eviction of a VM's pod in these words.
var (
	migratingWords    = regexp.MustCompile(`(?i)eviction triggered evacuation|evacuation in progress`)
	unmigratableWords = regexp.MustCompile(`(?i)not live-migratable`)
)

// forceAdvice is how every hint that suggests force ends.
var forceAdvice = regexp.MustCompile(`(, or override| To go on): gpu-recovery force .*$`)

// withoutOverride is for a hint whose force would do only what has been done. It leaves force --now.
func withoutOverride(hint string) string {
	hint, _, _ = strings.Cut(hint, ", or override: ")
	return hint
}

func isVM(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return pod.Labels["kubevirt.io"] == "virt-launcher" || owner != nil && owner.Kind == "VirtualMachineInstance"
}

// isVM also knows the pods for which only the webhook's answer says so.
func (p *pacer) isVM(pod *corev1.Pod) bool { return isVM(pod) || p.vms[pod.UID] != causeNone }

// advise returns what becomes of a hint. Force acts on the whole node, so beside a VM no blocker suggests it.
func (a Assessment) advise(p *pacer) func(hint string) string {
	switch {
	case slices.ContainsFunc(a.leaving(), p.isVM):
		return func(hint string) string { return forceAdvice.ReplaceAllString(hint, "") }
	case p.job.Force > contract.ForceNone:
		return withoutOverride
	}
	return func(hint string) string { return hint }
}

func advised(blockers []api.Blocker, advise func(string) string) []api.Blocker {
	for i := range blockers {
		blockers[i].Hint = advise(blockers[i].Hint)
	}
	return blockers
}
