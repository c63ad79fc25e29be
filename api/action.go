package api

import "time"

// The limits of an Intent's texts, in bytes. A workflow cuts a longer one.
const (
	MaxUserBytes   = 128
	MaxReasonBytes = 512
)

// Intent says who asks for something, and why. It is the optional payload of SignalCancel,
// SignalApprove, SignalPause and SignalResume, which act whatever their payload is.
type Intent struct {
	// User is what the sender claims. Nothing authenticates it.
	User   string `json:"user,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Action is something that a person did to a recovery, a rollout, a node or a pool. A signal without an Intent makes none.
type Action struct {
	Kind ActionKind `json:"kind"`
	Intent
	At time.Time `json:"at"`
}

// ActionKind says what was done. It is also the EntryKind of the action in a GPU's record.
type ActionKind string

// The kinds of action.
const (
	ActionCancel   ActionKind = "cancel"
	ActionForce    ActionKind = "force"
	ActionForceNow ActionKind = "force-now"
	ActionApprove  ActionKind = "approve"
	// ActionPause on a recovery is the pause of its pool or its rollout, which held it back.
	ActionPause      ActionKind = "pause"
	ActionResume     ActionKind = "resume"
	ActionQuarantine ActionKind = "quarantine"
	ActionRelease    ActionKind = "release"
	// ActionQuarantineAgain is a quarantine by hand of a node that was under one.
	ActionQuarantineAgain ActionKind = "quarantine-again"
)
