package policycheck

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/clients"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

func selectors(p *policy.Policy, fleet Fleet) []contract.Finding {
	findings, sizes := pools(p, fleet.Nodes)
	findings = slices.Concat(findings, declaredClients(p, fleet.Pods), pauseLabels(p, fleet.Nodes), waits(p, fleet.Pods))
	return orOK(findings, len(sizes) > 1, contract.CheckSelectors, "every selector matches; nodes by pool: "+text.List(sizes, 20))
}

func unmatched(level contract.Level, fix, format string, args ...any) contract.Finding {
	return contract.Finding{Check: contract.CheckSelectors, Level: level, Detail: fmt.Sprintf(format, args...), Fix: fix}
}

// parse makes a selector that is empty or bad match nothing.
func parse(selector string) labels.Selector {
	if parsed, err := labels.Parse(selector); err == nil && !parsed.Empty() {
		return parsed
	}
	return labels.Nothing()
}

func pools(p *policy.Policy, nodes []*corev1.Node) (findings []contract.Finding, sizes []string) {
	poolOf := map[string]string{}
	for _, pool := range p.Pools {
		if pool.Name == policy.DefaultPool {
			continue
		}
		selector, size, earlier := parse(pool.Selector), 0, []string{}
		for _, node := range nodes {
			switch other, taken := poolOf[node.Name]; {
			case !selector.Matches(labels.Set(node.Labels)):
			case !taken:
				poolOf[node.Name], size = pool.Name, size+1
			case !slices.Contains(earlier, other):
				earlier = append(earlier, other)
			}
		}
		switch {
		case size > 0:
			sizes = append(sizes, fmt.Sprint(pool.Name, " ", size))
		case len(earlier) > 0:
			findings = append(findings, unmatched(contract.LevelProblem, "A node is in the first pool that selects it, so put the narrower pool first.",
				"pool %s gets no node: all that match %s are in the earlier pool(s) %s", pool.Name, pool.Selector, text.List(earlier, 5)))
		default:
			findings = append(findings, unmatched(contract.LevelProblem, "Compare it with kubectl get nodes --show-labels. The workers' --node-selector applies first.",
				"the selector %s of pool %s matches no node", pool.Selector, pool.Name))
		}
	}
	return findings, append(sizes, fmt.Sprint(policy.DefaultPool, " ", len(nodes)-len(poolOf)))
}

func declaredClients(p *policy.Policy, pods []*corev1.Pod) (findings []contract.Finding) {
	const fix = "Compare it with kubectl get daemonsets -A -o wide. A client that is not stopped blocks the reset."
	for _, client := range p.Defaults.Clients {
		selector := parse(client.Selector)
		switch found := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
			name := clients.DaemonSet(pod)
			return name != "" && (name == client.DaemonSet || selector.Matches(labels.Set(pod.Labels)))
		}); {
		case found:
		case client.DaemonSet != "":
			findings = append(findings, unmatched(contract.LevelProblem, fix, "the client %s has a pod on no node", client.DaemonSet))
		default:
			findings = append(findings, unmatched(contract.LevelProblem, fix, "the clients' selector %s matches no DaemonSet's pod on any node", client.Selector))
		}
	}
	return findings
}

func pauseLabels(p *policy.Policy, nodes []*corev1.Node) (findings []contract.Finding) {
	for _, label := range p.Defaults.PauseLabels {
		if !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return labels.Set(node.Labels).Has(label) }) {
			findings = append(findings, unmatched(contract.LevelWarning, "Compare it with kubectl get nodes --show-labels.", "no node has %s, which is among pauseLabels", label))
		}
	}
	return findings
}

// waits only warns, since the pods that a drain waits for come and go.
func waits(p *policy.Policy, pods []*corev1.Pod) (findings []contract.Finding) {
	check := func(of, waitFor string) {
		selector := parse(waitFor)
		if waitFor != "" && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) }) {
			findings = append(findings, unmatched(contract.LevelWarning, "Nothing, if no such work runs now. A pod that it misses is evicted.", "waitFor %s of %s matches no pod", waitFor, of))
		}
	}
	check("the defaults", p.Defaults.Drain.WaitFor)
	for _, rule := range p.Rules {
		check("rule "+rule.Name, rule.Drain.WaitFor)
	}
	return findings
}
