package triage

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/dra"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/words"
)

// maxStanding leaves half of the memory for signs to alerts, and to signs that have cleared.
const maxStanding = maxFaults / 2

// IsOptedOut reports whether the node's label stops all triggers.
func IsOptedOut(node *corev1.Node) bool {
	out, _ := strconv.ParseBool(node.Labels[api.LabelOptOut]) // anything else is not an opt-out
	return out
}

// Tainted returns the device taints that a rule answers, by node.
func Tainted(p *policy.Policy, published []*resourcev1.ResourceSlice) map[string][]Fault {
	byNode := map[string][]Fault{}
	for _, slice := range published {
		for _, device := range slice.Spec.Devices {
			for _, taint := range device.Taints {
				f := Fault{Source: FromTaint, Trigger: policy.Trigger{DeviceTaint: taint.Key}}
				if _, answered := p.RuleFor(f.Trigger); !answered {
					continue
				}
				if taint.TimeAdded != nil {
					f.At = taint.TimeAdded.UTC()
				}
				id := dra.DeviceID{Driver: slice.Spec.Driver, Pool: slice.Spec.Pool.Name, Device: device.Name}
				f.GPU, f.Text = dra.Identify(device), strings.TrimSuffix(fmt.Sprintf("Device %s is tainted %s=%s", id, taint.Key, taint.Value), "=")
				node := ptr.Deref(cmp.Or(device.NodeName, slice.Spec.NodeName), "")
				byNode[node] = append(byNode[node], f)
			}
		}
	}
	return byNode
}

// Standing returns the node's conditions that a rule answers, and its device taints: each once, in a fixed order.
func Standing(p *policy.Policy, node *corev1.Node, tainted []Fault) []Fault {
	faults := slices.Clone(tainted)
	for _, condition := range node.Status.Conditions {
		trigger := policy.Trigger{NodeCondition: string(condition.Type)}
		if condition.Status != corev1.ConditionTrue {
			continue
		}
		if _, answered := p.RuleFor(trigger); answered {
			text := strings.TrimRight(fmt.Sprintf("Condition %s is True: %s", condition.Type, cmp.Or(condition.Message, condition.Reason)), ": ")
			faults = append(faults, Fault{Source: FromCondition, Trigger: trigger, Text: words.Line(text, maxTextBytes), At: condition.LastTransitionTime.UTC()})
		}
	}
	// The partitions of a GPU share its taint, and the first of them dates it.
	slices.SortFunc(faults, func(a, b Fault) int {
		return cmp.Or(cmp.Compare(a.Trigger.DeviceTaint, b.Trigger.DeviceTaint), cmp.Compare(a.Trigger.NodeCondition, b.Trigger.NodeCondition),
			cmp.Compare(a.GPU, b.GPU), a.At.Compare(b.At), cmp.Compare(a.Text, b.Text))
	})
	faults = slices.CompactFunc(faults, Fault.repeats)
	return faults[:min(len(faults), maxStanding)]
}
