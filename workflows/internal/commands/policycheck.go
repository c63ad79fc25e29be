package commands

import (
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/methods"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// CheckPolicy holds a policy against the live fleet, and changes nothing.
func CheckPolicy(ctx workflow.Context, in contract.PolicyCheck) ([]contract.Finding, error) {
	var cluster contract.Examination
	if err := step.Start(ctx, step.OnCluster("Examine the policy", step.CommandTimeout), step.Cluster.ExaminePolicy, in).Get(ctx, &cluster); err != nil {
		return nil, step.Unwrapped(err)
	}
	findings := cluster.Findings
	if len(cluster.Demands.Rules) == 0 {
		return findings, nil
	}
	nodes := methods.Sample(cluster.GPUNodes, maxSurveyed)
	if len(nodes) < len(cluster.GPUNodes) {
		findings = append(findings, contract.Finding{
			Check: "agent", Level: contract.LevelWarning, Detail: fmt.Sprintf("%d of the %d nodes were asked, spread over the fleet", len(nodes), len(cluster.GPUNodes)),
			Fix: "See what others can do: gpu-recovery doctor NODE...",
		})
	}
	answers := surveyAll(ctx, nodes)
	for _, answer := range answers {
		if answer.Failure != "" && !cluster.Guessed {
			unknown := agentFailed(answer.Node, answer.Failure+", so the methods there are not known")
			unknown.Level = contract.LevelWarning
			findings = append(findings, unknown)
		}
	}
	for _, verdict := range methods.Judge(cluster.Demands, answers) {
		findings = append(findings, verdict.Finding)
	}
	return contract.FitFindings(contract.MergeFindings(append(findings, methods.Unanswered(cluster.Demands, answers)...))), nil
}
