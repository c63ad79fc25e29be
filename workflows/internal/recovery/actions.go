package recovery

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/audit"
)

// noteAction puts an action in the status, an event and the GPUs' records.
func (t *tracker) noteAction(ctx workflow.Context, action api.Action) {
	// A pool repeats its pause, and a cancel of everything comes both directly and through the rollout.
	again := slices.ContainsFunc(t.status.Actions, func(earlier api.Action) bool {
		return earlier.Kind == action.Kind && earlier.Intent == action.Intent && (action.Kind == api.ActionCancel || earlier.At.Equal(action.At))
	})
	if action.Kind == "" || again || t.status.Phase.Final() {
		return
	}
	t.status.Actions = audit.Append(t.status.Actions, action)
	t.summarize(ctx)
	t.actions.Write(ctx, contract.ActionNote{
		Action: action, Target: contract.OnRecovery, Name: t.owner.WorkflowID, Node: t.owner.Node, GPUs: t.status.GPUs,
	})
}

// notePassedOn notes an action of the recovery's pool or rollout, with the time that it had there.
func (t *tracker) notePassedOn(ctx workflow.Context, passed api.Action) {
	if !slices.Contains([]api.ActionKind{api.ActionPause, api.ActionCancel, api.ActionApprove}, passed.Kind) {
		return
	}
	action := audit.New(ctx, passed.Kind, passed.Intent)
	action.At = passed.At
	t.noteAction(ctx, action)
}
