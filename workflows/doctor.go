package workflows

import (
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/internal/doctor"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/wire"
)

const (
	// maxSurveyed keeps one examination's history and time bounded.
	maxSurveyed    = 1000
	surveysAtOnce  = 250
	surveyPatience = 8 * time.Second
)

// examine checks the cluster, and the agents of the given nodes or else of every GPU node.
func examine(ctx workflow.Context, nodes []string) ([]doctor.Finding, error) {
	var exam wire.Examination
	if err := execute(ctx, onCluster("Examine the cluster", commandPatience), cluster.ExamineCluster).Get(ctx, &exam); err != nil {
		return nil, plainly(err)
	}
	findings, nameSome := exam.Findings, "Name the nodes to check: gpu-recovery doctor NODE..."
	if len(nodes) == 0 {
		nodes = exam.GPUNodes
	}
	if len(nodes) == 0 {
		findings = append(findings, doctor.Finding{Check: "agent", Level: doctor.Warning, Detail: "no node is known to have a GPU", Fix: nameSome})
	}
	if len(nodes) > maxSurveyed {
		detail := fmt.Sprintf("only the first %d of %d nodes were asked", maxSurveyed, len(nodes))
		findings, nodes = append(findings, doctor.Finding{Check: "agent", Level: doctor.Warning, Detail: detail, Fix: nameSome}), nodes[:maxSurveyed]
	}
	for _, batch := range slices.Collect(slices.Chunk(nodes, surveysAtOnce)) {
		surveys := make([]workflow.Future, len(batch))
		for i, node := range batch {
			options := onAgent(node, "Survey "+node, 2*surveyPatience)
			options.ScheduleToStartTimeout, options.RetryPolicy.MaximumAttempts = surveyPatience, 1
			surveys[i] = execute(ctx, options, agent.SurveyGPUs)
		}
		for i, node := range batch {
			var survey gpu.Survey
			switch err := surveys[i].Get(ctx, &survey); {
			case isSilence(err):
				findings = append(findings, doctor.AgentFailed(node, "no agent answers"))
			case err != nil:
				findings = append(findings, doctor.AgentFailed(node, messageOf(err)))
			default:
				findings = append(findings, doctor.Agent(node, survey)...)
			}
		}
	}
	return doctor.Merge(findings), nil
}
