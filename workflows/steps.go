package workflows

import (
	"strconv"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/internal/blocker"
)

// stepPrefix keeps the steps' IDs apart from the numbers that the SDK gives other activities.
const stepPrefix = "step-"

// start begins a step whose progress shows in the status until endStep.
func (r *recovery) start(ctx workflow.Context, options workflow.ActivityOptions, activity, input any) workflow.Future {
	r.steps++
	options.ActivityID = stepPrefix + strconv.Itoa(r.steps)
	return execute(ctx, options, activity, input)
}

func (r *recovery) endStep(ctx workflow.Context) {
	r.stepsEnded = r.steps
	r.show(ctx, blocker.Report{})
}

// do runs one step to its end.
func (r *recovery) do(ctx workflow.Context, options workflow.ActivityOptions, activity, input, result any) error {
	defer r.endStep(ctx)
	return r.start(ctx, options, activity, input).Get(ctx, result)
}

// doQuickly is do for a step that seldom has to wait.
func (r *recovery) doQuickly(ctx workflow.Context, options workflow.ActivityOptions, activity, input, result any) error {
	if tryInTask(ctx, options.Summary, activity, input, result) {
		return nil
	}
	return r.do(ctx, options, activity, input, result)
}
