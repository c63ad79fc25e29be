// Package methods compares what a policy's rules need with what the agents can do. It does no I/O.
package methods

import (
	"slices"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

// DemandsOf lists what the rules that reset need. Rules that need the same share an entry.
func DemandsOf(rules []contract.Rule) (demands []contract.Demand) {
	for _, rule := range rules {
		if rule.Action == contract.ActionReport || rule.Action == contract.ActionQuarantine {
			continue
		}
		demand := contract.Demand{Methods: rule.Methods, Vendor: vendorOf(rule.When)}
		if rule.When.NodeCondition != "" && !slices.Contains(rule.GPUs, gpu.All) {
			demand.GPUs = rule.GPUs
		}
		i := slices.IndexFunc(demands, func(d contract.Demand) bool {
			return d.Vendor == demand.Vendor && slices.Equal(d.Methods, demand.Methods) && slices.Equal(d.GPUs, demand.GPUs)
		})
		if i < 0 {
			i, demands = len(demands), append(demands, demand)
		}
		demands[i].Rules = append(demands[i].Rules, rule.Name)
	}
	return demands
}

func vendorOf(when contract.When) string {
	switch {
	case len(when.Xid) > 0, when.Check == gpu.CheckRowRemapping:
		return "nvidia"
	case when.Kernel == string(gpu.KernelSurvivability):
		return "intel"
	}
	return ""
}

// Sample picks at most limit of the sorted nodes, evenly spaced: nodes of one kind tend to share the start of their names.
func Sample(nodes []string, limit int) []string {
	if len(nodes) <= limit {
		return nodes
	}
	picked := make([]string, limit)
	for i := range picked {
		picked[i] = nodes[i*len(nodes)/limit]
	}
	return picked
}
