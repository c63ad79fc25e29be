package activities

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/policycheck"
)

// ExaminePolicy holds a policy against the cluster, and says which agents to ask about the rest.
func (c *Cluster) ExaminePolicy(ctx context.Context, in contract.PolicyCheck) (contract.Examination, error) {
	var p policy.Policy
	if err := json.Unmarshal(in.Policy, &p); err != nil {
		return contract.Examination{}, nonRetryable(api.ErrorBadInput, "policy: %v", err)
	}
	if err := c.Kube.DetectDRA(ctx); err != nil {
		return contract.Examination{}, classifyError(err)
	}
	if err := c.Kube.Sync(ctx); err != nil {
		return contract.Examination{}, classifyError(err)
	}
	result := c.holdAgainstFleet(&p)
	if result.GPUNodes = c.Kube.GPUNodes(); len(result.GPUNodes) == 0 {
		result.Guessed = true
		for _, node := range c.sortedNodes() {
			result.GPUNodes = append(result.GPUNodes, node.Name)
		}
	}
	return result, nil
}

func (c *Cluster) holdAgainstFleet(p *policy.Policy) contract.Examination {
	fleet := policycheck.Fleet{Nodes: c.sortedNodes(), Slices: c.Kube.Slices(), InForce: c.Policy.Current(), Now: c.Clock.Now()}
	for _, node := range fleet.Nodes {
		fleet.Pods = append(fleet.Pods, c.Kube.PodsOnNode(node.Name)...)
	}
	return policycheck.Check(p, fleet)
}

func (c *Cluster) sortedNodes() []*corev1.Node {
	return slices.SortedFunc(slices.Values(c.Kube.Nodes()), func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
}

// asWarnings is for doctor: a pool may be scaled to zero, and a lost notification stops no recovery.
func asWarnings(findings []contract.Finding) []contract.Finding {
	for i := range findings {
		if findings[i].Level == contract.LevelProblem {
			findings[i].Level = contract.LevelWarning
		}
	}
	return findings
}
