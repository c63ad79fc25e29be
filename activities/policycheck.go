package activities

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/policycheck"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/triggers"
)

// These bound the queries of one check, each of which may replay a workflow.
const (
	maxAlertQueries, alertQueriesAtOnce = 1000, 16
	alertsTimeout                       = 6 * time.Second // within answerTimeout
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
	fleet := c.fleetToCheck()
	c.askForAlerts(ctx, &p, &fleet)
	result := policycheck.Check(&p, fleet)
	if result.GPUNodes = c.Kube.GPUNodes(); len(result.GPUNodes) == 0 {
		result.Guessed = true
		for _, node := range c.sortedNodes() {
			result.GPUNodes = append(result.GPUNodes, node.Name)
		}
	}
	return result, nil
}

// checkWithoutAgents is for someone who may not start the workflow that asks them.
func (c *Cluster) checkWithoutAgents(ctx context.Context, in contract.PolicyCheck) ([]contract.Finding, error) {
	found, err := c.ExaminePolicy(ctx, in)
	if len(found.Demands.Rules) > 0 {
		found.Findings = append(found.Findings, contract.Finding{
			Check: contract.CheckMethods, Level: contract.LevelWarning, Detail: "no agent was asked, so whether the rules' methods would work is not known",
			Fix: "Asking the agents needs write access to Temporal.",
		})
	}
	return found.Findings, err
}

func (c *Cluster) holdAgainstFleet(p *policy.Policy) contract.Examination {
	return policycheck.Check(p, c.fleetToCheck())
}

func (c *Cluster) fleetToCheck() policycheck.Fleet {
	fleet := policycheck.Fleet{Nodes: c.sortedNodes(), Slices: c.Kube.Slices(), InForce: c.Policy.Current(), Now: c.Clock.Now()}
	for _, node := range fleet.Nodes {
		fleet.Pods = append(fleet.Pods, c.Kube.PodsOnNode(node.Name)...)
	}
	return fleet
}

// askForAlerts asks the open fault workflows what their shadows have heard, where the policy would act on an alert.
func (c *Cluster) askForAlerts(ctx context.Context, p *policy.Policy, fleet *policycheck.Fleet) {
	var nodes []string
	for _, node := range fleet.Nodes {
		if policycheck.ActsOnAlerts(p, p.PoolOf(node.Labels).Name) && !triggers.IsOptedOut(node) {
			nodes = append(nodes, node.Name)
		}
	}
	if len(nodes) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, alertsTimeout)
	defer cancel()
	open, err := temporalx.NodesWithFaults(ctx, c.Temporal)
	if err != nil {
		fleet.Unasked = nodes
		return
	}
	nodes = slices.DeleteFunc(nodes, func(node string) bool { return !open[node] })
	alerts, answered := make([][]contract.Fault, len(nodes)), make([]bool, len(nodes))
	var asking errgroup.Group
	asking.SetLimit(alertQueriesAtOnce)
	for i, node := range nodes[:min(len(nodes), maxAlertQueries)] {
		asking.Go(func() error {
			state, err := c.faultState(ctx, node)
			alerts[i], answered[i] = state.ShadowAlerts(fleet.Now), err == nil
			return nil
		})
	}
	_ = asking.Wait()
	fleet.Alerts = map[string][]contract.Fault{}
	for i, node := range nodes {
		if fleet.Alerts[node] = alerts[i]; !answered[i] {
			fleet.Unasked = append(fleet.Unasked, node)
		}
	}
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
