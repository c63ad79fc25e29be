package record

import (
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/record"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

const (
	// batch keeps one activity's input small, on a node with many GPUs.
	batch = 16
	// watchAfter spares the watch for a recovery that soon reports its own end.
	watchAfter = 5 * time.Second
	// A quarantine may end without a release, so it is looked at, ever more rarely.
	firstLook, lastLook = 15 * time.Second, time.Hour
	// idleLimit ends the recorder of a node that may be long gone. Only its list of cards is lost.
	idleLimit = 90 * 24 * time.Hour
)

type recorder struct {
	record.Recorder
	awaitingAgent bool
}

// Recorder is GPURecorder. It does all the record's slow work, so that no fault or recovery waits for any.
func Recorder(ctx workflow.Context, state record.Recorder) error {
	r := &recorder{Recorder: state}
	workflow.SetCurrentDetails(ctx, "Files what befalls the GPUs of "+step.Markdown(r.Node)+" in their records.")
	for _, open := range r.Open {
		r.watch(ctx, open)
	}
	step.OnSignal(ctx, contract.SignalNote, "Faults, recoveries, quarantines and releases.", func(_ workflow.Context, notes contract.Notes) {
		isNew := notes.Recovery != nil && !r.IsOpen(notes.Recovery.Owner.Run)
		if r.Receive(notes); isNew && r.IsOpen(notes.Recovery.Owner.Run) {
			r.watch(ctx, *notes.Recovery)
		}
	})
	if err := workflow.SetQueryHandler(ctx, contract.QueryRecordState, func() (record.Recorder, error) { return r.Recorder, nil }); err != nil {
		return err
	}
	for step.LetHandlersRun(ctx); !step.HistoryIsLong(ctx); step.LetHandlersRun(ctx) {
		var err error
		switch {
		case r.CanPlace():
			err = r.file(ctx)
		case len(r.Quarantined) > 0:
			err = r.watchQuarantine(ctx)
		default:
			var woken bool
			woken, err = r.awaitWork(ctx, idleLimit, "Until it is idle for good")
			if step.LetHandlersRun(ctx); !woken && !r.CanPlace() && len(r.Open) == 0 {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
	return workflow.NewContinueAsNewError(ctx, contract.RecorderWorkflow, r.Recorder)
}

func (r *recorder) awaitWork(ctx workflow.Context, limit time.Duration, summary string) (bool, error) {
	return step.AwaitFor(ctx, limit, summary, func() bool { return r.CanPlace() || step.HistoryIsLong(ctx) })
}

// file leaves notes in the inbox until they are filed, where FindOffenders sees them.
func (r *recorder) file(ctx workflow.Context) error {
	if len(r.Inbox) > 0 {
		r.Learn(Cards(ctx, r.Node))
	}
	// Those that come meanwhile wait for a newer list of cards.
	for left, first := len(r.Inbox), true; first || left > 0; first = false {
		count := min(left, batch)
		if filings := r.Place(r.Inbox[:count], workflow.Now(ctx)); len(filings) > 0 {
			if err := step.Start(ctx, step.OnCluster("File in the GPUs' records", 0), step.Cluster.FileRecords, filings).Get(ctx, nil); err != nil {
				return err
			}
		}
		r.Inbox, left = slices.Delete(r.Inbox, 0, count), left-count
	}
	if len(r.Unplaced) > 0 && !r.awaitingAgent {
		r.awaitingAgent = true
		workflow.Go(ctx, func(ctx workflow.Context) {
			r.Learn(askCards(ctx, r.Node, record.UnplacedFor))
			r.awaitingAgent = false
		})
	}
	return nil
}

// watch reports the end of a recovery that does not do so itself.
func (r *recorder) watch(ctx workflow.Context, recovery contract.RecoveryNote) {
	workflow.Go(ctx, func(ctx workflow.Context) {
		reported := func() bool { return !r.IsOpen(recovery.Owner.Run) }
		if done, err := step.AwaitFor(ctx, watchAfter, "Until a recovery is watched", reported); done || err != nil {
			return
		}
		var status api.Status
		options := step.Quiet("Outcome of " + recovery.Owner.WorkflowID)
		if step.Start(ctx, options, step.Cluster.AwaitLastStatus, recovery.Owner).Get(ctx, &status) != nil || reported() {
			return
		}
		if recovery.Status.EndedAt = status.EndedAt; status.Phase != "" {
			recovery.Status = status
		}
		r.End(recovery)
	})
}

// watchQuarantine notes the end of one whose taint was removed by hand, or whose Node is gone for good.
func (r *recorder) watchQuarantine(ctx workflow.Context) error {
	since := r.QuarantinedAt
	if woken, err := r.awaitWork(ctx, min(max(workflow.Now(ctx).Sub(since), firstLook), lastLook), "Until the next look at the quarantine"); woken || err != nil {
		return err
	}
	var ended time.Time
	if err := step.Start(ctx, step.OnCluster("Look at the quarantine", 0), step.Cluster.QuarantineEnd, r.Node).Get(ctx, &ended); err != nil || ended.IsZero() {
		return err
	}
	// A release ends the quarantine just before it sends its own note.
	if woken, err := r.awaitWork(ctx, watchAfter, "Until a release would have said so"); woken || err != nil {
		return err
	}
	if ended.Before(since) {
		ended = since
	}
	note := record.OfRelease(contract.Owner{Node: r.Node}, contract.Quarantine{Since: since}, "the quarantine ended without the release command", ended)
	r.Receive(contract.Notes{Notes: []contract.Note{note}})
	return nil
}
