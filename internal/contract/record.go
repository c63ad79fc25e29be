package contract

import (
	"cmp"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

// The workflows of the record, and what they answer to.
const (
	// RecordWorkflow keeps one card's Record. It takes a Filing as SignalFile, and shows the Record in MemoRecord.
	RecordWorkflow = "GPURecord"
	// RecorderWorkflow takes a node's Notes as SignalNote, and finds the cards that they are about.
	RecorderWorkflow = "GPURecorder"
	// IdentifyWorkflow asks a node's agent for its cards.
	IdentifyWorkflow = "GPUIdentify"

	SignalFile = "file"
	SignalNote = "note"
	// QueryRecordState returns a Record or a Recorder.
	QueryRecordState = "state"
	MemoRecord       = "record"
)

// CardKey tells one card from all others.
func CardKey(card api.Card) string {
	switch {
	case card.UUID != "":
		return card.UUID
	case card.Serial != "":
		return "serial-" + card.Serial
	}
	return card.Node + "-" + card.Address
}

// RecordID is the workflow ID of a card's record.
func RecordID(card api.Card) string { return "gpu-recovery-record-" + CardKey(card) }

// RecorderID is the workflow ID that takes a node's notes.
func RecorderID(node string) string { return "gpu-recovery-recorder-" + node }

// RepeatOffender says when a GPU has been recovered too often, and what follows.
type RepeatOffender struct {
	Recoveries int            `json:"recoveries,omitempty"`
	Per        Duration       `json:"per,omitzero"`
	Action     OffenderAction `json:"action,omitempty"`
}

// InForce returns the limit with its defaults filled in.
func (r RepeatOffender) InForce() (recoveries int, per time.Duration) {
	return cmp.Or(r.Recoveries, defaultOffences), r.Per.Or(defaultOffencesPer)
}

const defaultOffences, defaultOffencesPer = 3, 30 * 24 * time.Hour

// OffenderAction is what becomes of a repeat offender.
type OffenderAction string

// The actions. Empty means OffenderNotify, and OffenderQuarantine notifies too.
const (
	OffenderNotify     OffenderAction = "notify"
	OffenderQuarantine OffenderAction = "quarantine"
)

// Record is all that is remembered of one card.
type Record struct {
	Card    api.Card          `json:"card"`
	Totals  api.RecordTotals  `json:"totals,omitzero"`
	Entries []api.RecordEntry `json:"entries,omitempty"`
	Dropped int               `json:"dropped,omitempty"`
	// Offences are the ends of the recoveries that count towards Limit, which is the policy's as of the latest.
	Offences []time.Time    `json:"offences,omitempty"`
	Limit    RepeatOffender `json:"limit,omitzero"`
}

// Filing is a change to one card's record.
type Filing struct {
	Card    api.Card          `json:"card"`
	Entries []api.RecordEntry `json:"entries,omitempty"`
	// Withdrawn are the IDs of entries that have moved to another record.
	Withdrawn []string `json:"withdrawn,omitempty"`
	// Limit comes with a recovery.
	Limit *RepeatOffender `json:"limit,omitempty"`
}

// SeenCard is a card as its node's agent lists it.
type SeenCard struct {
	api.Card
	// Functions are the other addresses that a fault may name it by.
	Functions []gpu.Address `json:"functions,omitempty"`
}

// Note is an entry whose cards have yet to be found.
type Note struct {
	// GPUs are addresses, UUIDs or "all".
	GPUs  []string        `json:"gpus,omitempty"`
	Entry api.RecordEntry `json:"entry"`
	Limit *RepeatOffender `json:"limit,omitempty"`
	// Intent is set on what a person did. The entry's reason may say more than theirs.
	Intent api.Intent `json:"intent,omitzero"`
}

// RecoveryNote is a recovery that has begun to act on its node, or has ended.
type RecoveryNote struct {
	Owner  Owner               `json:"owner"`
	Status api.Status          `json:"status"`
	Ladder []gpu.PlannedMethod `json:"ladder,omitempty"`
	Cards  []SeenCard          `json:"cards,omitempty"`
	// NodeWide is set when it asked for all GPUs.
	NodeWide bool           `json:"nodeWide,omitempty"`
	Limit    RepeatOffender `json:"limit,omitzero"`
}

// Notes is the payload of SignalNote.
type Notes struct {
	Node     string        `json:"node"`
	Notes    []Note        `json:"notes,omitempty"`
	Recovery *RecoveryNote `json:"recovery,omitempty"`
}

// Recorder is all that a node's recorder remembers.
type Recorder struct {
	Node string `json:"node"`
	// Cards are the node's as last listed.
	Cards []SeenCard `json:"cards,omitempty"`
	// Inbox has the notes that are not filed yet.
	Inbox []Note `json:"inbox,omitempty"`
	// Unplaced were filed by address before any card was known, and move to their cards if the agent soon answers.
	Unplaced []Note `json:"unplaced,omitempty"`
	// Open are watched, since a recovery that is terminated cannot report its end.
	Open []RecoveryNote `json:"open,omitempty"`
	// Quarantined are owed a release, even if they are taken out of the node first.
	Quarantined   []api.Card `json:"quarantined,omitempty"`
	QuarantinedAt time.Time  `json:"quarantinedAt,omitzero"`
	// Released is the ID of the latest release.
	Released string `json:"released,omitempty"`
	// LastAction is the latest that a person did.
	LastAction api.Action `json:"lastAction,omitzero"`
}

// Offenders are the GPUs that one recovery has brought to their limit.
type Offenders struct {
	GPUs   []gpu.Address `json:"gpus,omitempty"`
	Reason string        `json:"reason,omitempty"`
}
