package record

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const maxReasonBytes = 240

// OutcomeCutOff is that of a reset whose recovery was terminated before it ended.
const OutcomeCutOff = "CutOff"

// OfFault is the note of a fault that a rule matched. It has no GPUs when the fault names none.
func OfFault(node string, f contract.Fault, rule string) contract.Note {
	entry := api.RecordEntry{Kind: api.EntryFault, At: f.At.UTC(), Trigger: triggerName(f.Trigger), Rule: rule, Reason: text.Line(f.Text, maxReasonBytes)}
	if !isStanding(f.Source) && f.Again.After(f.At) {
		entry.Until = f.Again.UTC()
	}
	entry.ID = text.Hash(node, entry.Trigger, entry.At.Format(time.RFC3339Nano))
	if f.GPU == "" {
		return contract.Note{Entry: entry}
	}
	return contract.Note{GPUs: []string{f.GPU}, Entry: entry}
}

func isStanding(s contract.FaultSource) bool {
	return s == contract.FromCondition || s == contract.FromTaint || s == contract.FromAlert
}

func triggerName(t contract.Trigger) string {
	if t.Xid != 0 {
		return fmt.Sprint("Xid ", t.Xid)
	}
	return text.Line(cmp.Or(t.NodeCondition, t.DeviceTaint, t.Kernel, t.Alert, t.Check), 80)
}

// OfQuarantine is the note of a quarantine. It has no GPUs when the quarantine names none.
func OfQuarantine(by contract.Owner, q contract.Quarantine) contract.Note {
	// Its time is not in the ID, since an activity that runs again takes a new one.
	entry := api.RecordEntry{
		ID: text.Hash(by.Run, q.Reason), Kind: api.EntryQuarantine, At: q.Since, Reason: text.Line(q.Reason, maxReasonBytes), WorkflowID: by.WorkflowID,
	}
	var intent api.Intent
	if q.User != "" {
		intent = api.Intent{User: q.User, Reason: q.Intent().Reason}
		entry.User, entry.Reason = intent.User, intent.Reason
	}
	if q.DevicesOnly {
		entry.GPUsOut = len(q.GPUs)
	}
	return contract.Note{GPUs: q.GPUs, Entry: entry, Intent: intent}
}

// OfRelease is the note of the end of a quarantine, or of a fence.
func OfRelease(by contract.Owner, q contract.Quarantine, how string, at time.Time) contract.Note {
	id := text.Hash("release", by.Node, by.Run, q.Since.UTC().Format(time.RFC3339Nano))
	return contract.Note{GPUs: q.GPUs, Entry: api.RecordEntry{ID: id, Kind: api.EntryRelease, At: at.UTC(), Reason: text.Line(how, maxReasonBytes)}}
}

// ActionID is the same each time that an action is reported.
func ActionID(n contract.ActionNote) string {
	return text.Hash(n.Name, string(n.Action.Kind), n.Action.User, n.Action.Reason, n.Action.At.UTC().Format(time.RFC3339Nano))
}

// OfAction is the note of what a person did to a recovery or a node.
func OfAction(n contract.ActionNote) contract.Note {
	entry := api.RecordEntry{ID: ActionID(n), Kind: api.EntryKind(n.Action.Kind), At: n.Action.At.UTC(), User: n.Action.User, Reason: n.Action.Reason}
	if n.Target == contract.OnRecovery {
		entry.WorkflowID = text.Line(n.Name, 400)
	}
	if len(n.GPUs) == 0 {
		n.GPUs = []string{gpu.All}
	}
	return contract.Note{GPUs: n.GPUs, Entry: entry, Intent: n.Action.Intent}
}

// Signed adds to a release's note who asked for it, and why.
func Signed(note contract.Note, i api.Intent) contract.Note {
	if note.Intent, note.Entry.User = i, i.User; i.Reason != "" {
		note.Entry.Reason = i.Reason + "; " + note.Entry.Reason
	}
	return note
}

// OfRecovery returns the notes of a recovery that has closed, and of its resets.
func OfRecovery(r contract.RecoveryNote) []contract.Note {
	s := r.Status
	whole := api.RecordEntry{
		ID: r.Owner.Run, Kind: api.EntryRecovery, At: s.StartedAt, Until: s.EndedAt, Reason: text.Line(s.Reason, maxReasonBytes), Rule: s.Rule,
		Outcome: string(s.Phase), WorkflowID: text.Line(r.Owner.WorkflowID, 400), NodeWide: r.NodeWide, Cost: s.Cost,
	}
	attempts := s.Attempts
	if s.Phase == api.PhaseResetting {
		attempts = append(slices.Clone(attempts), api.Attempt{Method: s.Method, Outcome: OutcomeCutOff, StartedAt: s.PhaseSince})
	}
	if !s.Phase.Final() {
		whole.Outcome = string(api.PhaseFailed)
	}
	var notes []contract.Note
	for i, attempt := range attempts {
		whole.Method = attempt.Method
		reset := api.RecordEntry{
			ID: text.Hash(r.Owner.Run, fmt.Sprint(i)), Kind: api.EntryReset, Method: attempt.Method, Outcome: string(attempt.Outcome),
			// The agent's clock may be behind.
			At: latest(attempt.StartedAt, s.StartedAt).UTC(), Until: attempt.EndedAt.UTC(), Reason: troubleOf(attempt), WorkflowID: whole.WorkflowID,
		}
		notes = append(notes, contract.Note{GPUs: s.GPUs, Entry: reset})
		if others := bystanders(r, attempt.Method); len(others) > 0 {
			reset.Bystander, reset.Reason = true, "reached by the reset of "+text.List(s.GPUs, 2)
			notes = append(notes, contract.Note{GPUs: others, Entry: reset})
		}
	}
	return slices.Insert(notes, 0, contract.Note{GPUs: s.GPUs, Entry: whole, Limit: &r.Limit})
}

func troubleOf(attempt api.Attempt) string {
	if failed := contract.FailedChecks(attempt.Checks); len(failed) > 0 {
		return text.Line("checks failed: "+text.List(text.Map(failed, func(c api.Check) string { return c.GPU + " " + c.Name }), 4), maxReasonBytes)
	}
	if attempt.Outcome == api.OutcomeDone {
		return ""
	}
	return text.Line(attempt.Output, maxReasonBytes)
}

func bystanders(r contract.RecoveryNote, method api.Method) (others []string) {
	for _, planned := range r.Ladder {
		if planned.Method == method {
			others = gpu.Strings(planned.Affected)
		}
	}
	return slices.DeleteFunc(others, func(address string) bool { return slices.Contains(r.Status.GPUs, address) })
}

// Brief is a status without what the record does not need.
func Brief(s api.Status) api.Status {
	s.Blockers, s.KernelLog, s.Message, s.Attempts = nil, nil, "", slices.Clone(s.Attempts)
	s.Work, s.Actions = api.Work{}, nil
	for i, attempt := range s.Attempts {
		s.Attempts[i].Output, s.Attempts[i].Checks = text.Line(attempt.Output, maxReasonBytes), contract.FailedChecks(attempt.Checks)
	}
	return s
}

// CardsOf returns the cards that an inspection found.
func CardsOf(devices []gpu.Device) (cards []contract.SeenCard) {
	for _, d := range devices {
		cards = append(cards, contract.SeenCard{Card: api.Card{UUID: d.UUID, Aliases: d.OtherUUIDs, Address: string(d.Address)}, Functions: d.Functions})
	}
	return cards
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
