package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"
)

// uncancelled returns a context for work that must finish even after a cancel.
func uncancelled(ctx workflow.Context) workflow.Context {
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	return ctx
}

// awaitFor waits for a condition, at most for a time, and leaves no timer running.
func awaitFor(ctx workflow.Context, limit time.Duration, summary string, condition func() bool) (bool, error) {
	ctx, cancel := workflow.WithCancel(ctx)
	defer cancel()
	return workflow.AwaitWithOptions(ctx, workflow.AwaitOptions{Timeout: limit, TimerOptions: workflow.TimerOptions{Summary: summary}}, condition)
}
