// Package audit turns who sent a signal, and why, into an action, and has that recorded.
package audit

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// recordTimeout bounds how long a workflow that has ended stays open for an action's event.
const recordTimeout = time.Minute

// maxActions is how many a status keeps.
const maxActions = 16

// Read returns a signal's action, or the zero one if its payload has no intent.
func Read(ctx workflow.Context, kind api.ActionKind, payload converter.RawValue) api.Action {
	return New(ctx, kind, request.ReadIntent(payload.Payload().GetData()))
}

// New returns the zero action for an empty intent.
func New(ctx workflow.Context, kind api.ActionKind, intent api.Intent) api.Action {
	if intent = request.CleanIntent(intent); intent == (api.Intent{}) || !isRecording(ctx) {
		return api.Action{}
	}
	return api.Action{Kind: kind, Intent: intent, At: workflow.Now(ctx).UTC()}
}

// isRecording is false for a signal that a worker of an earlier release has handled. The SDK keeps that answer for
// the rest of the run, which for a pool is months, so such a run asks again under a new name in each workflow task.
func isRecording(ctx workflow.Context) bool {
	return step.HasChange(ctx, "actions") || step.HasChange(ctx, fmt.Sprint("actions-", workflow.GetInfo(ctx).GetCurrentHistoryLength()))
}

// InMemo returns the intent that the CLI has started the workflow with.
func InMemo(ctx workflow.Context) api.Intent {
	return request.ReadIntent(workflow.GetInfo(ctx).Memo.GetFields()[contract.KeyIntent].GetData())
}

// Append drops the oldest action of a full list.
func Append(actions []api.Action, action api.Action) []api.Action {
	return append(actions[max(0, len(actions)+1-maxActions):], action)
}

// Writer records actions in the background, so that none waits for its event.
type Writer struct{ writing int }

// Write does nothing for the zero action.
func (w *Writer) Write(ctx workflow.Context, note contract.ActionNote) {
	if note.Action.Kind == "" {
		return
	}
	ctx = step.Uncancelled(ctx)
	w.writing++
	written := step.Start(ctx, step.OnCluster("Record who sent "+string(note.Action.Kind), recordTimeout), step.Cluster.RecordAction, note)
	workflow.Go(ctx, func(ctx workflow.Context) {
		if err := written.Get(ctx, nil); err != nil {
			workflow.GetLogger(ctx).Warn("The event of an action was lost", "action", note.Action.Kind, "error", err)
		}
		w.writing--
	})
}

// Idle reports whether the run can end without losing an event.
func (w *Writer) Idle() bool { return w.writing == 0 }

// Flush waits until it is idle.
func (w *Writer) Flush(ctx workflow.Context) {
	_ = workflow.Await(step.Uncancelled(ctx), w.Idle) // only a cancel would fail it
}
