package record

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

const (
	// UnplacedFor is how long the card at an address is taken for the one that was there when no agent answered.
	UnplacedFor = time.Hour
	// maxInbox holds for faults. Other notes are rare, and have as much room again.
	maxInbox, maxUnplaced, maxOpen = 256, 64, 16
)

// Recorder adds the decisions to the stored state.
type Recorder contract.Recorder

// Receive takes notes in.
func (r *Recorder) Receive(in contract.Notes) {
	for _, note := range in.Notes {
		if len(note.GPUs) == 0 && note.Entry.Kind == api.EntryQuarantine {
			note.GPUs = r.gpusOf(note.Entry.WorkflowID)
		}
		r.enqueue(note)
		r.keepLatest(api.Action{Kind: api.ActionKind(note.Entry.Kind), Intent: note.Intent, At: note.Entry.At})
	}
	switch recovery := in.Recovery; {
	case recovery == nil:
	case recovery.Status.Phase.Final():
		r.End(*recovery)
	case !r.IsOpen(recovery.Owner.Run):
		r.Open = keepLast(append(r.Open, *recovery), maxOpen)
	}
}

func (r *Recorder) keepLatest(action api.Action) {
	if action.Intent != (api.Intent{}) && !action.At.Before(r.LastAction.At) {
		r.LastAction = action
	}
}

// gpusOf returns the GPUs that a workflow is recovering, and else all.
func (r *Recorder) gpusOf(workflowID string) []string {
	for _, open := range r.Open {
		if open.Owner.WorkflowID == workflowID {
			return open.Status.GPUs
		}
	}
	return []string{gpu.All}
}

// IsOpen reports whether a run has yet to report its end.
func (r *Recorder) IsOpen(run string) bool {
	return slices.ContainsFunc(r.Open, func(open contract.RecoveryNote) bool { return open.Owner.Run == run })
}

// End takes in a recovery that has closed.
func (r *Recorder) End(recovery contract.RecoveryNote) {
	r.Open = slices.DeleteFunc(r.Open, func(open contract.RecoveryNote) bool { return open.Owner.Run == recovery.Owner.Run })
	r.Learn(recovery.Cards)
	for _, note := range OfRecovery(recovery) {
		r.enqueue(note)
	}
}

func (r *Recorder) enqueue(note contract.Note) {
	if len(r.Inbox) < maxInbox || note.Entry.Kind != api.EntryFault && len(r.Inbox) < 2*maxInbox {
		r.Inbox = append(r.Inbox, note)
	}
}

// Learn takes in the node's cards, if any are given. One that no longer says who it is, as a dead GPU after a reboot, is taken for the last at its address.
func (r *Recorder) Learn(seen []contract.SeenCard) {
	if len(seen) == 0 {
		return
	}
	cards := slices.Clone(seen)
	for i, now := range cards {
		cards[i].Node = r.Node
		for _, before := range r.Cards {
			if before.Address == now.Address && isSame(now.Card, before.Card, seen) {
				cards[i].Card = filledFrom(cards[i].Card, before.Card)
			}
		}
	}
	r.Cards = cards
}

func isSame(now, before api.Card, seen []contract.SeenCard) bool {
	switch {
	case now.UUID != "" && before.UUID != "":
		return now.UUID == before.UUID
	case now.Serial != "" && before.Serial != "":
		return now.Serial == before.Serial
	}
	moved := func(other contract.SeenCard) bool {
		return other.Address != now.Address && (Names(before.UUID, other.Card) || Names(before.Serial, other.Card))
	}
	return !slices.ContainsFunc(seen, moved)
}

// CanPlace reports whether Place has something to do.
func (r *Recorder) CanPlace() bool {
	return len(r.Inbox) > 0 || len(r.Unplaced) > 0 && len(r.Cards) > 0
}

// Place finds the cards of some notes, and of the unplaced ones once cards are known. It returns one filing for each card.
func (r *Recorder) Place(notes []contract.Note, now time.Time) []contract.Filing {
	var all filings
	r.Unplaced = slices.DeleteFunc(r.Unplaced, func(n contract.Note) bool { return now.Sub(n.Entry.At) > UnplacedFor })
	if len(r.Cards) > 0 {
		for _, note := range r.Unplaced {
			r.move(&all, note)
		}
		r.Unplaced = nil
	}
	for _, note := range notes {
		r.place(&all, note)
	}
	return all
}

// move files a note under its cards, and withdraws it from the records of mere addresses.
func (r *Recorder) move(all *filings, note contract.Note) {
	cards := r.cardsFor(note)
	for _, standIn := range (&Recorder{Node: r.Node}).cardsFor(note) {
		if !slices.ContainsFunc(cards, sameKey(standIn)) {
			filing := all.of(standIn)
			filing.Withdrawn = append(filing.Withdrawn, note.Entry.ID)
			r.Quarantined = slices.DeleteFunc(r.Quarantined, sameKey(standIn))
		}
	}
	r.place(all, note)
}

func (r *Recorder) place(all *filings, note contract.Note) {
	entry, cards := note.Entry, r.cardsFor(note)
	entry.Node, entry.NodeWide = r.Node, entry.NodeWide || slices.Contains(note.GPUs, gpu.All)
	if entry.Kind == api.EntryQuarantine || !entry.OutSince.IsZero() {
		entry.GPUsOut = cmp.Or(entry.GPUsOut, len(r.Cards))
	}
	if len(r.Cards) == 0 && len(r.Unplaced) < maxUnplaced {
		r.Unplaced = append(r.Unplaced, note)
	}
	switch entry.Kind {
	case api.EntryQuarantine:
		r.QuarantinedAt = entry.At
		r.Quarantined = append(slices.DeleteFunc(r.Quarantined, func(c api.Card) bool { return slices.ContainsFunc(cards, sameKey(c)) }), cards...)
	case api.EntryRelease:
		if entry.ID == r.Released {
			return // or it would now reach a card that replaced one
		}
		if len(r.Quarantined) > 0 {
			cards = r.Quarantined
		}
		// The repair may have replaced a card.
		r.Released, r.Quarantined, r.QuarantinedAt, r.Unplaced = entry.ID, nil, time.Time{}, nil
	default:
	}
	for _, card := range cards {
		entry.Address = card.Address
		filing := all.of(card)
		filing.Entries, filing.Limit = append(filing.Entries, entry), cmp.Or(note.Limit, filing.Limit)
	}
}

func (r *Recorder) cardsFor(note contract.Note) (cards []api.Card) {
	for _, id := range note.GPUs {
		found := Find(r.Cards, id)
		// A fault may be of a GPU that the agent never saw, but a recovery of one was only a mistyped request, and so is what was done to that.
		if len(found) == 0 && (len(r.Cards) == 0 || !isOfRecovery(note.Entry)) {
			found = []api.Card{{Node: r.Node, Address: id}}
			if uuid, ok := gpu.ParseUUID(id); ok {
				found = []api.Card{{Node: r.Node, UUID: uuid}}
			}
		}
		cards = append(cards, found...)
	}
	return cards
}

func isOfRecovery(e api.RecordEntry) bool {
	actions := []api.ActionKind{api.ActionCancel, api.ActionForce, api.ActionForceNow, api.ActionApprove, api.ActionPause}
	return e.Kind == api.EntryRecovery || e.WorkflowID != "" && slices.Contains(actions, api.ActionKind(e.Kind))
}

// Find returns the cards that an address, a UUID, a serial or "all" names.
func Find(seen []contract.SeenCard, id string) (cards []api.Card) {
	for _, card := range seen {
		if id == gpu.All || id == card.Address || Names(id, card.Card) || slices.Contains(card.Functions, gpu.Address(id)) {
			cards = append(cards, card.Card)
		}
	}
	return cards
}

func sameKey(card api.Card) func(api.Card) bool {
	return func(other api.Card) bool { return contract.CardKey(other) == contract.CardKey(card) }
}

type filings []contract.Filing

func (all *filings) of(card api.Card) *contract.Filing {
	i := slices.IndexFunc(*all, func(f contract.Filing) bool { return sameKey(card)(f.Card) })
	if i < 0 {
		i, *all = len(*all), append(*all, contract.Filing{Card: card})
	}
	return &(*all)[i]
}
