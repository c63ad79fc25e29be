package activities

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/record"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// noteTimeout bounds how long a quarantine or a release waits for its note.
const noteTimeout = 15 * time.Second

// IdentifyGPUs says which card is at each address.
func (n *Node) IdentifyGPUs(ctx context.Context) ([]contract.SeenCard, error) {
	cards, err := n.Machine.Cards(ctx)
	return cards, classifyError(err)
}

// NoteForRecord hands notes to their node's recorder. A fault that names no GPU takes its rule's.
func (c *Cluster) NoteForRecord(ctx context.Context, in contract.Notes) error {
	in.Notes = slices.Clone(in.Notes) // a local activity shares its workflow's memory
	for i, note := range in.Notes {
		if rule, known := c.Policy.Current().Rule(note.Entry.Rule); known && len(note.GPUs) == 0 {
			if in.Notes[i].GPUs = rule.GPUs; len(rule.GPUs) == 0 && rule.Action == contract.ActionQuarantine {
				in.Notes[i].GPUs = []string{gpu.All}
			}
		}
	}
	if in.Notes = slices.DeleteFunc(in.Notes, func(n contract.Note) bool { return len(n.GPUs) == 0 }); len(in.Notes) == 0 && in.Recovery == nil {
		return nil
	}
	return temporalx.SignalRecorder(ctx, c.Temporal, in)
}

func (c *Cluster) recordQuarantine(ctx context.Context, by contract.Owner, q contract.Quarantine) {
	c.tryNote(ctx, by.Node, record.OfQuarantine(by, q))
}

func (c *Cluster) recordRelease(ctx context.Context, by contract.Owner, q contract.Quarantine, how string, intent api.Intent) {
	c.tryNote(ctx, by.Node, record.Signed(record.OfRelease(by, q, how, c.Clock.Now()), intent))
}

// tryNote only logs an error, since the record must not fail the step.
func (c *Cluster) tryNote(ctx context.Context, node string, note contract.Note) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), noteTimeout)
	defer cancel()
	var failure error
	if await.Until(ctx, time.Second, time.Second, func() bool {
		failure = temporalx.SignalRecorder(ctx, c.Temporal, contract.Notes{Node: node, Notes: []contract.Note{note}})
		return failure == nil
	}) != nil {
		activity.GetLogger(ctx).Warn("An entry of the record was lost", "kind", note.Entry.Kind, "node", node, "error", failure)
	}
}

// FileRecords sends each filing to its card's record, and announces the repeat offenders that this makes.
func (c *Cluster) FileRecords(ctx context.Context, filings []contract.Filing) error {
	var records []record.Record
	var recoveries []api.RecordEntry
	for _, filing := range filings {
		counted := slices.DeleteFunc(slices.Clone(filing.Entries), func(e api.RecordEntry) bool { return !record.Counts(e) })
		past, err := c.readRecord(ctx, filing.Card, len(counted) > 0)
		if err == nil {
			err = temporalx.SignalRecord(ctx, c.Temporal, filing, past)
		}
		if err != nil {
			return err
		}
		past.File(filing)
		records, recoveries = append(records, past), append(recoveries, counted...)
	}
	announced := map[string]bool{}
	for _, recovery := range recoveries {
		if offenders := record.Offenders(records, recovery.ID); len(offenders.GPUs) > 0 && !announced[recovery.ID] {
			announced[recovery.ID] = true
			c.announceOffenders(ctx, recovery, offenders)
		}
	}
	return nil
}

func (c *Cluster) announceOffenders(ctx context.Context, recovery api.RecordEntry, offenders contract.Offenders) {
	owner := contract.Owner{Node: recovery.Node, WorkflowID: recovery.WorkflowID, Run: recovery.ID}
	if node := c.Kube.Node(owner.Node); node != nil {
		owner.NodeUID = node.UID
	}
	c.tryAnnounce(ctx, contract.Announcement{Owner: owner, Notify: contract.NotifyRepeatOffender, Event: contract.Event{
		Key: owner.Run + " offender", Reason: "GPURepeatOffender", Warning: true, Message: offenders.Reason,
	}})
}

// readRecord with exact asks the workflow itself, whose memo lacks a filing that it has yet to handle.
func (c *Cluster) readRecord(ctx context.Context, card api.Card, exact bool) (record.Record, error) {
	past, open, err := temporalx.ReadRecord(ctx, c.Temporal, card)
	if open && exact {
		past = record.Record{}
		err = c.queryRecordState(ctx, contract.RecordID(card), &past)
	}
	return past, err
}

func (c *Cluster) queryRecordState(ctx context.Context, workflowID string, state any) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	answer, err := c.Temporal.QueryWorkflow(ctx, workflowID, "", contract.QueryRecordState)
	if err != nil {
		return temporalx.IgnoreNotFound(err)
	}
	return answer.Get(state)
}

// FindOffenders says which GPUs a recovery would bring to their limit by ending now. It changes nothing.
func (c *Cluster) FindOffenders(ctx context.Context, recovery contract.RecoveryNote) (contract.Offenders, error) {
	// The recorder is read first, since the recovery before this one may still be in its inbox.
	recorder := record.Recorder{Node: recovery.Owner.Node}
	if err := c.queryRecordState(ctx, contract.RecorderID(recorder.Node), &recorder); err != nil {
		return contract.Offenders{}, err
	}
	recorder.End(recovery)
	var records []record.Record
	for _, filing := range recorder.Place(recorder.Inbox, recovery.Status.EndedAt) {
		past, err := c.readRecord(ctx, filing.Card, true)
		if err != nil {
			return contract.Offenders{}, err
		}
		past.File(filing)
		records = append(records, past)
	}
	return record.Offenders(records, recovery.Owner.Run), nil
}

// AwaitLastStatus returns a recovery's status once it has closed, however it did. Of one that Temporal has lost, only the end is known.
func (c *Cluster) AwaitLastStatus(ctx context.Context, owner contract.Owner) (api.Status, error) {
	if err := c.awaitRecoveryAndGuard(ctx, owner); err != nil {
		return api.Status{}, err
	}
	var status api.Status
	_, err := temporalx.StatusFromError(c.Temporal.GetWorkflow(ctx, owner.WorkflowID, owner.Run).Get(ctx, &status), &status)
	if _, noResult := errors.AsType[*temporal.WorkflowExecutionError](err); noResult || err != nil && temporalx.IgnoreNotFound(err) == nil {
		status, err = c.lastKnownStatus(ctx, owner)
	}
	return record.Brief(status), err
}

// QuarantineEnd returns when the workflow that keeps a node's quarantine closed, or zero while it is open.
func (c *Cluster) QuarantineEnd(ctx context.Context, node string) (time.Time, error) {
	keeper, err := temporalx.Describe(ctx, c.Temporal, contract.QuarantineID(node), "")
	switch {
	case err != nil:
		return c.Clock.Now(), temporalx.IgnoreNotFound(err)
	case keeper.GetCloseTime() == nil:
		return time.Time{}, nil
	}
	if found := c.Kube.Node(node); found != nil && marks.ReadQuarantine(found) != nil {
		return time.Time{}, nil // someone ended the workflow, and not the quarantine
	}
	return keeper.GetCloseTime().AsTime(), nil
}
