// Package policycheck holds a policy against what the cluster shows. What it asks of the agents is for decide/methods.
package policycheck

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/methods"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/triggers"
)

// Fleet is the managed nodes, and what is on them.
type Fleet struct {
	Nodes   []*corev1.Node
	Pods    []*corev1.Pod
	Slices  []*resourcev1.ResourceSlice
	InForce *policy.Policy
	// Alerts are those that fire under a rule in shadow mode, by node. Unasked are the nodes for which that is not known.
	Alerts  map[string][]contract.Fault
	Unasked []string
	Now     time.Time
}

// Check returns the findings and the demands. It reads the policy's urlFiles, and changes nothing.
func Check(p *policy.Policy, fleet Fleet) contract.Examination {
	result := contract.Examination{
		Findings: contract.FitFindings(slices.Concat(selectors(p, fleet), webhooks(p), standingFaults(p, fleet))),
		Demands:  contract.Demands{Rules: methods.DemandsOf(p.Rules)},
	}
	for _, node := range fleet.Nodes {
		if triggers.IsOptedOut(node) {
			result.Demands.OptedOut = append(result.Demands.OptedOut, node.Name)
		}
	}
	return result
}

// orOK says that a check has passed, if it had anything to look at.
func orOK(findings []contract.Finding, looked bool, check, detail string) []contract.Finding {
	if len(findings) > 0 || !looked {
		return findings
	}
	return []contract.Finding{{Check: check, Level: contract.LevelOK, Detail: detail}}
}
