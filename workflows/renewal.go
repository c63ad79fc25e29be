package workflows

import "go.temporal.io/sdk/workflow"

// historyLimit is where a long-lived workflow continues as new, which keeps its replay quick.
const historyLimit = 2000

func isLong(ctx workflow.Context) bool {
	info := workflow.GetInfo(ctx)
	return info.GetCurrentHistoryLength() > historyLimit || info.GetContinueAsNewSuggested()
}

// awaitSignalsHandled lets the signals that came with this task reach their handlers, so that none is lost with the run.
func awaitSignalsHandled(ctx workflow.Context) error {
	return workflow.Await(ctx, func() bool { return len(workflow.GetUnhandledSignalNames(ctx)) == 0 })
}
