package commands

import (
	"cmp"
	"slices"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/internal/decide/methods"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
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
			var raw converter.RawValue
			answer, err := methods.Answer{Node: node}, surveys[i].Get(ctx, &raw)
			if err == nil {
				answer.Survey, err = methods.ReadSurvey(raw.Payload().GetData())
			}
			switch {
			case step.IsUnanswered(err):
				answer.Failure = "no agent answers"
			case err != nil:
				answer.Failure = cmp.Or(text.Line(step.MessageOf(err), methods.MaxTextBytes), "the agent failed")
			}
			answers = append(answers, answer)
		}
	}
	return answers
}
