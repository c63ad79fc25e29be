package commands

import (
	"cmp"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/internal/decide/methods"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

const (
	// maxSurveyed keeps one run's history and time bounded.
	maxSurveyed   = 1000
	surveysAtOnce = 250
	surveyTimeout = 8 * time.Second
)

// surveyAll asks each node's agent once what it could do.
func surveyAll(ctx workflow.Context, nodes []string) (answers []methods.Answer) {
	for _, batch := range slices.Collect(slices.Chunk(nodes, surveysAtOnce)) {
		surveys := make([]workflow.Future, len(batch))
		for i, node := range batch {
			options := step.OnAgent(node, "Survey "+node, 2*surveyTimeout)
			options.ScheduleToStartTimeout, options.RetryPolicy.MaximumAttempts = surveyTimeout, 1
			surveys[i] = step.Start(ctx, options, step.Agent.SurveyGPUs)
		}
		for i, node := range batch {
			answer := methods.Answer{Node: node}
			switch err := surveys[i].Get(ctx, &answer.Survey); {
			case step.IsUnanswered(err):
				answer.Failure = "no agent answers"
			case err != nil:
				answer.Failure = cmp.Or(step.MessageOf(err), "the agent failed")
			}
			answers = append(answers, answer)
		}
	}
	return answers
}
