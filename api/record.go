package api

import "time"

// Card is a GPU, and where it was last seen. One with no UUID and no serial is known only by that place.
type Card struct {
	UUID   string `json:"uuid,omitempty"`
	Serial string `json:"serial,omitempty"`
	// Aliases are further UUIDs and serials that name it.
	Aliases []string `json:"aliases,omitempty"`
	Model   string   `json:"model,omitempty"`
	Node    string   `json:"node,omitempty"`
	// Address is "all" for what befell a node whose agent has never listed its GPUs.
	Address string `json:"address,omitempty"`
}

// GPURecord is one card's past.
type GPURecord struct {
	Card
	// Totals include the entries that were dropped.
	Totals RecordTotals `json:"totals"`
	// Quarantined is set while its latest quarantine has no release.
	Quarantined bool `json:"quarantined"`
	// RepeatOffender is set while Recent has reached the policy's limit.
	RepeatOffender bool `json:"repeatOffender"`
	// Recent counts the recoveries that reset it within the last Per, rollouts aside.
	Recent int    `json:"recent"`
	Per    string `json:"per"`
	// Entries are in order of time. Dropped counts the older ones that made room for them.
	Entries []RecordEntry `json:"entries"`
	Dropped int           `json:"dropped,omitempty"`
}

// RecordTotals counts a card's entries by kind.
type RecordTotals struct {
	Faults      int `json:"faults"`
	Recoveries  int `json:"recoveries"`
	Resets      int `json:"resets"`
	Quarantines int `json:"quarantines"`
	Releases    int `json:"releases"`
}

// EntryKind says what befell a card.
type EntryKind string

// The kinds of entry. An Action has its ActionKind.
const (
	EntryFault      EntryKind = "fault"
	EntryRecovery   EntryKind = "recovery"
	EntryReset      EntryKind = "reset"
	EntryQuarantine EntryKind = "quarantine"
	EntryRelease    EntryKind = "release"
)

// RecordEntry is one thing that befell a card.
type RecordEntry struct {
	// ID is the same each time that it is reported. A recovery's is the ID of its run.
	ID   string    `json:"id"`
	Kind EntryKind `json:"kind"`
	At   time.Time `json:"at"`
	// Until is the end of a recovery or a reset, or a fault's latest repeat.
	Until   time.Time `json:"until,omitzero"`
	Repeats int       `json:"repeats,omitempty"`
	// Node and Address are where the card was.
	Node    string `json:"node"`
	Address string `json:"address,omitempty"`

	Reason string `json:"reason,omitempty"`
	// User is who claims to have done it, as in an Intent.
	User string `json:"user,omitempty"`
	// Trigger names a fault, such as "Xid 79".
	Trigger string `json:"trigger,omitempty"`
	Rule    string `json:"rule,omitempty"`
	// Method is set on a reset, and on a recovery that made one.
	Method Method `json:"method,omitempty"`
	// Outcome is a recovery's Phase or a reset's Outcome.
	Outcome    string `json:"outcome,omitempty"`
	WorkflowID string `json:"workflowId,omitempty"`

	// NodeWide is set when it named all of the node's GPUs, and Bystander on a reset that was meant for another GPU.
	NodeWide  bool `json:"nodeWide,omitempty"`
	Bystander bool `json:"bystander,omitempty"`
	Cost
}

// Cost is what a recovery or a quarantine took.
type Cost struct {
	// Planned is set on a rollout's recovery.
	Planned bool `json:"planned,omitempty"`
	// PhaseSeconds is the time spent in each phase that has ended.
	PhaseSeconds map[Phase]float64 `json:"phaseSeconds,omitempty"`
	// GPUsOut is how many of the node's GPUs it took out of service, and OutSince when a recovery did so.
	GPUsOut  int       `json:"gpusOut,omitempty"`
	OutSince time.Time `json:"outSince,omitzero"`
}
