package workflows

import "go.temporal.io/sdk/workflow"

// onSignal handles each signal of a name, also after the workflow was cancelled. handle must not block.
// Signals of different names that come in one task are handled in the order of these calls.
func onSignal[T any](ctx workflow.Context, name, description string, handle func(workflow.Context, T)) {
	signals := workflow.GetSignalChannelWithOptions(ctx, name, workflow.SignalChannelOptions{Description: description})
	workflow.Go(ctx, func(ctx workflow.Context) {
		for {
			var payload T
			signals.Receive(ctx, &payload)
			handle(ctx, payload)
		}
	})
}

// letHandlersRun is called before a decision that cannot be taken back, such as ending the run. A workflow's
// main line goes first in each task, so it would miss the signals that came with it. GetUnhandledSignalNames
// is no help: it lacks those that a handler has been woken for, and keeps a mistyped one for ever.
func letHandlersRun(ctx workflow.Context) {
	lastInLine := workflow.NewWaitGroup(ctx)
	lastInLine.Go(ctx, func(workflow.Context) {})
	lastInLine.Wait(ctx)
}
