package commands

import (
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/methods"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// Doctor checks the cluster, and the agents of the given nodes or else of every GPU node.
func Doctor(ctx workflow.Context, nodes []string) ([]contract.Finding, error) {
	var cluster contract.Examination
	if err := step.Start(ctx, step.OnCluster("Examine the cluster", step.CommandTimeout), step.Cluster.ExamineCluster).Get(ctx, &cluster); err != nil {
		return nil, step.Unwrapped(err)
	}
	findings, nameSome := cluster.Findings, "Name the nodes to check: gpu-recovery doctor NODE..."
	if len(nodes) == 0 {
		nodes = cluster.GPUNodes
	}
	if len(nodes) == 0 {
		findings = append(findings, contract.Finding{Check: "agent", Level: contract.LevelWarning, Detail: "no node is known to have a GPU", Fix: nameSome})
	}
	if len(nodes) > maxSurveyed {
		detail := fmt.Sprintf("only the first %d of %d nodes were asked", maxSurveyed, len(nodes))
		findings, nodes = append(findings, contract.Finding{Check: "agent", Level: contract.LevelWarning, Detail: detail, Fix: nameSome}), nodes[:maxSurveyed]
	}
	answers := surveyAll(ctx, nodes)
	for _, answer := range answers {
		if answer.Failure != "" {
			findings = append(findings, agentFailed(answer.Node, answer.Failure))
		} else {
			findings = append(findings, surveyFindings(answer.Node, answer.Survey)...)
		}
	}
	for _, verdict := range methods.Judge(cluster.Demands, answers) {
		// Only a rule that works nowhere fails an installation, and only every agent can show that.
		if verdict.Level == contract.LevelProblem && (!verdict.Nowhere || !allAnswered(cluster.GPUNodes, answers)) {
			verdict.Level = contract.LevelWarning
		}
		findings = append(findings, verdict.Finding)
	}
	return contract.FitFindings(contract.MergeFindings(findings)), nil
}

func allAnswered(nodes []string, answers []methods.Answer) bool {
	answered := map[string]bool{}
	for _, answer := range answers {
		answered[answer.Node] = answer.Failure == ""
	}
	return len(nodes) > 0 && !slices.ContainsFunc(nodes, func(node string) bool { return !answered[node] })
}

// agentFailed is the finding for an agent that did not answer, or answered with an error.
func agentFailed(node, why string) contract.Finding {
	return contract.Finding{Check: "agent", Level: contract.LevelProblem, Nodes: []string{node}, Detail: why, Fix: "Check the agent's pod on the node, and its log."}
}

// surveyFindings turns an agent's survey of its node into findings.
func surveyFindings(node string, survey gpu.Survey) []contract.Finding {
	nodes := []string{node}
	if len(survey.GPUs) == 0 {
		return []contract.Finding{{
			Check: "agent", Level: contract.LevelProblem, Nodes: nodes, Detail: "the agent finds no GPU",
			Fix: "Check that --host-root has the host's /sys, and that lspci lists the GPUs.",
		}}
	}
	var findings []contract.Finding
	var kinds []string
	counts := map[string]int{}
	for _, item := range survey.GPUs {
		for _, problem := range item.Problems {
			finding := contract.Finding{Check: "gpu", Level: contract.LevelProblem, Nodes: nodes, Detail: problem.Detail, Fix: problem.Fix}
			if problem.Warning {
				finding.Level = contract.LevelWarning
			}
			if !slices.ContainsFunc(findings, func(f contract.Finding) bool { return f.Detail == finding.Detail }) {
				findings = append(findings, finding)
			}
		}
		if item.Missing {
			continue
		}
		if len(item.Methods) == 0 {
			findings = append(findings, contract.Finding{
				Check: "agent", Level: contract.LevelWarning, Nodes: nodes, Detail: fmt.Sprintf("no method can reset %s", item.Address),
				Fix: fmt.Sprintf("See why: gpu-recovery plan NODE --gpu %s", item.Address),
			})
			continue
		}
		kind := fmt.Sprintf("%s GPU(s) by %s", item.Vendor, strings.Join(gpu.Strings(item.Methods), ", "))
		if counts[kind]++; counts[kind] == 1 {
			kinds = append(kinds, kind)
		}
	}
	for _, kind := range kinds {
		detail := fmt.Sprintf("version %s can reset %d %s", survey.Version, counts[kind], kind)
		findings = append(findings, contract.Finding{Check: "agent", Level: contract.LevelOK, Nodes: nodes, Detail: detail})
	}
	return findings
}
