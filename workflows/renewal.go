package workflows

import "go.temporal.io/sdk/workflow"

// historyLimit is where a long-lived workflow continues as new, which keeps its replay quick.
const historyLimit = 2000

func historyIsLong(ctx workflow.Context) bool {
	info := workflow.GetInfo(ctx)
	return info.GetCurrentHistoryLength() > historyLimit || info.GetContinueAsNewSuggested()
}

// awaitSettled returns when the condition holds with every signal handled, so that the run can end and lose none.
func awaitSettled(ctx workflow.Context, settled func() bool) error {
	for {
		if err := workflow.Await(ctx, settled); err != nil {
			return err
		}
		if letHandlersRun(ctx); settled() {
			return nil
		}
	}
}
