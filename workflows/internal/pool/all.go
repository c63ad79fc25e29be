package pool

import "go.temporal.io/sdk/workflow"

// PauseAll is GPUPauseAll. All that it does is stay open: a pool that starts meanwhile starts paused.
func PauseAll(ctx workflow.Context) error {
	workflow.SetCurrentDetails(ctx, "New pools start paused until `gpu-recovery pool resume --all`.")
	return workflow.Await(ctx, func() bool { return false })
}
