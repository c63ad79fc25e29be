package policycheck

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/triggers"
)

// standingFaults finds the conditions, device taints and alerts that the policy acts on as soon as it is in force.
func standingFaults(p *policy.Policy, fleet Fleet) (findings []contract.Finding) {
	tainted := triggers.Tainted(p, fleet.Slices)
	for _, node := range fleet.Nodes {
		standing, alerts := triggers.Standing(p, node, tainted[node.Name]), fleet.Alerts[node.Name]
		if len(standing)+len(alerts) == 0 {
			continue
		}
		view := contract.FaultView{NodeUID: node.UID, OptedOut: triggers.IsOptedOut(node), Quarantine: marks.ReadQuarantine(node), Standing: standing}
		triage.MatchView(&view, p, p.PoolOf(node.Labels).Name, triage.Triggers(alerts))
		active, shadowed := new(triage.State).Divide(alerts, view, fleet.Now)
		findings = append(findings, decide(p, fleet, node, active)...)
		findings = append(findings, decide(p, fleet, node, shadowed)...)
	}
	if len(fleet.Unasked) > 0 {
		findings = append(findings, contract.Finding{
			Check: contract.CheckFaults, Level: contract.LevelWarning, Nodes: fleet.Unasked,
			Detail: "whether a firing alert would start a recovery is not known", Fix: "See which fire in Alertmanager, or check again.",
		})
	}
	findings = contract.MergeFindings(findings)
	for i := range findings {
		findings[i].Nodes = slices.Compact(findings[i].Nodes)
	}
	return orOK(findings, len(p.Rules) > 0, contract.CheckFaults, "no standing fault would start a recovery")
}

// ActsOnAlerts reports whether an alert can start a recovery in a pool.
func ActsOnAlerts(p *policy.Policy, pool string) bool {
	return slices.ContainsFunc(p.Rules, func(r contract.Rule) bool {
		return r.When.Alert != "" && r.Action != contract.ActionReport && !p.IsShadow(pool, r.Name)
	})
}

// decide is the triage of a node's fault workflow that knows of no earlier fault.
func decide(p *policy.Policy, fleet Fleet, node *corev1.Node, share triage.Share) (findings []contract.Finding) {
	state, view := triage.State{Node: node.Name}, share.View
	state.Take(share.Received, view, fleet.Now)
	for first := true; ; first = false {
		order, decisions := state.Plan(view, nil, fleet.Now)
		for _, d := range decisions {
			if d.Action == triage.NoGPU {
				findings = append(findings, faultFinding(node, "Give the rule gpus: [all].", "%s names no GPU, so rule %s would do nothing", nameOf(d.Fault), d.Rule))
			}
		}
		if order == nil {
			return findings
		}
		findings = append(findings, orderFinding(p, fleet.InForce, node, order, first))
	}
}

func orderFinding(p, inForce *policy.Policy, node *corev1.Node, order *contract.FaultOrder, first bool) contract.Finding {
	fault, rule := nameOf(order.Faults[0]), order.Rule.Name
	what := "start a recovery"
	if order.Rule.Weight == contract.WeightRepair {
		what = "drain and quarantine the node"
	}
	const limits = "The pool's limits, windows and approvals apply. To watch first, give the rule mode: shadow."
	switch {
	case p.IsShadow(p.PoolOf(node.Labels).Name, rule):
		return faultFinding(node, "See what it would do: gpu-recovery list", "%s stands, and rule %s would %s, but only in shadow mode", fault, rule, what)
	case !slices.ContainsFunc(order.Faults, func(f contract.Fault) bool { return !actsOn(inForce, node, f) }):
		return faultFinding(node, "See what became of it: gpu-recovery status NODE", "%s stands and matches rule %s; the policy in force acts on it already", fault, rule)
	case !first:
		return faultFinding(node, limits, "%s stands, and rule %s would %s, unless another rule's reset answers it first", fault, rule, what)
	}
	return faultFinding(node, limits, "%s stands, and rule %s would %s at once", fault, rule, what)
}

// actsOn reports whether a policy has taken a fault up. A fault is taken up once, whatever the policy becomes.
func actsOn(p *policy.Policy, node *corev1.Node, f contract.Fault) bool {
	rule, matched := p.Acting(p.PoolOf(node.Labels).Name).RuleFor(f.Trigger)
	return matched && rule.Action != contract.ActionReport
}

func faultFinding(node *corev1.Node, fix, format string, args ...any) contract.Finding {
	return contract.Finding{Check: contract.CheckFaults, Level: contract.LevelWarning, Nodes: []string{node.Name}, Detail: fmt.Sprintf(format, args...), Fix: fix}
}

// nameOf leaves out what differs by node, so that a fleet's faults come to a few findings.
func nameOf(f contract.Fault) string {
	if f.Source == contract.FromAlert {
		return "the alert " + f.Trigger.Alert
	}
	if f.Source == contract.FromTaint {
		return "the device taint " + f.Trigger.DeviceTaint
	}
	return fmt.Sprintf("the condition %s=%s", f.Trigger.NodeCondition, cmp.Or(f.Trigger.Status, string(corev1.ConditionTrue)))
}
