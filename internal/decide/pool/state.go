// Package pool decides which of a pool's recoveries may run. It reads no clock and does no I/O.
package pool

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// MaxQueue keeps a pool's state within what Temporal carries over to a new run.
const MaxQueue = 3000

// tripped begins the reason of a pause by the breaker. Running pools have it stored, so never reword it.
const tripped = "its breaker tripped: "

// State adds the decisions to the stored state.
type State contract.PoolState

// Join queues a ticket, once however often it is sent. It returns false when the queue is full.
func (s *State) Join(t contract.Ticket, now time.Time) bool {
	if i := slices.IndexFunc(s.Queue, t.Is); i >= 0 {
		s.Queue[i].Together = t.Together
		return true
	}
	if s.Holds(t) {
		return true
	}
	if len(s.Queue) >= MaxQueue {
		return false
	}
	if !t.Since.IsZero() { // it comes from another pool, whose breaker has counted its fault
		later := func(queued contract.Ticket) bool { return queued.Since.After(t.Since) }
		if i := slices.IndexFunc(s.Queue, later); i >= 0 {
			s.Queue = slices.Insert(s.Queue, i, t)
		} else {
			s.Queue = append(s.Queue, t)
		}
		return true
	}
	t.Since = now.UTC()
	s.Queue = append(s.Queue, t)
	if t.Fault && !t.Retry {
		s.Faults = append(slices.DeleteFunc(s.Faults, func(f contract.PoolFault) bool { return f.Node == t.Node }), contract.PoolFault{Node: t.Node, At: now})
	}
	return true
}

// Queued reports whether the ticket waits.
func (s *State) Queued(t contract.Ticket) bool { return slices.ContainsFunc(s.Queue, t.Is) }

// Holds reports whether the ticket has a slot.
func (s *State) Holds(t contract.Ticket) bool { return slices.ContainsFunc(s.Slots, t.Is) }

// Leave gives up a run's place or slot. Its ending counts once, however often it is reported.
func (s *State) Leave(d contract.Departure) {
	t := contract.Ticket{Run: d.Run}
	if i := slices.IndexFunc(s.Slots, t.Is); i >= 0 && d.Ending == contract.EndingRecovered {
		s.FailuresInARow = 0
	} else if i >= 0 && d.Ending == contract.EndingFailed && s.Slots[i].Unattended && !s.Slots[i].Retry {
		s.FailuresInARow++
	}
	s.Queue, s.Slots = slices.DeleteFunc(s.Queue, t.Is), slices.DeleteFunc(s.Slots, t.Is)
}

// Stall notes which budgets hold a slot's drain.
func (s *State) Stall(t contract.Ticket) {
	if i := slices.IndexFunc(s.Slots, t.Is); i >= 0 {
		s.Slots[i].Budgets = t.Budgets
	}
}

// Pause pauses the pool for an operator. It keeps the reason of a breaker that has tripped.
// The zero action is a pause by an unknown sender, which leaves an earlier one as it is.
func (s *State) Pause(by api.Action) {
	if by.Kind == "" {
		if s.Paused == "" {
			s.Paused, s.LastAction = pausedByOperator, by
		}
		return
	}
	why := pausedByOperator
	if by.User != "" {
		why = "operator " + by.User + " paused it"
	}
	if by.Reason != "" {
		why += ": " + by.Reason
	}
	if s.Tripped() {
		breaker, _, _ := strings.Cut(s.Paused, "; ")
		why = breaker + "; " + why
	}
	s.Paused, s.LastAction = why, by
	s.forgetWaits()
}

// PausedBy is the operator's pause that is in force, or the zero action.
func (s *State) PausedBy() api.Action {
	if s.Paused == "" || s.LastAction.Kind != api.ActionPause {
		return api.Action{}
	}
	return s.LastAction
}

// Resume ends a pause. The breaker starts afresh, or it would trip again at once.
func (s *State) Resume(by api.Action) {
	s.Paused, s.Faults, s.FailuresInARow = "", nil, 0
	s.PausedScopes, s.Lifted, s.Resumed = nil, nil, true
	s.LastAction = by
	s.forgetWaits() // a pause that follows at once has another reason
}

// forgetWaits has the whole queue told anew why it waits.
func (s *State) forgetWaits() {
	for i := range s.Queue {
		s.Queue[i].LastWait = ""
	}
}

// Trip pauses the pool if too many nodes have faulted or too many recoveries have failed, and reports whether it did.
func (s *State) Trip(l contract.PoolLimits, now time.Time) bool {
	s.Faults = slices.DeleteFunc(s.Faults, func(f contract.PoolFault) bool { return now.Sub(f.At) > l.StormPer })
	switch {
	case s.Paused != "":
		return false
	case l.StormNodes > 0 && len(s.Faults) >= l.StormNodes:
		s.Paused = fmt.Sprintf(tripped+"%d nodes faulted within %s", len(s.Faults), text.Duration(l.StormPer))
	case l.Failures > 0 && s.FailuresInARow >= l.Failures:
		s.Paused = fmt.Sprintf(tripped+"%d recoveries in a row failed", s.FailuresInARow)
	}
	return s.Paused != ""
}

// Tripped reports whether it is the breaker that has paused the pool.
func (s *State) Tripped() bool { return strings.HasPrefix(s.Paused, tripped) }

// Admit gives slots out, first come first served, and returns the tickets that got one.
func (s *State) Admit(l contract.PoolLimits) (admitted []contract.Ticket) {
	admit := func(t contract.Ticket) bool {
		if s.waitOf(t, l).cause != noWait { // also when it has just been admitted, since its node is then busy
			return false
		}
		s.Queue, s.Slots, admitted = slices.DeleteFunc(s.Queue, t.Is), append(s.Slots, t), append(admitted, t)
		return true
	}
	for _, t := range slices.Clone(s.Queue) {
		if admit(t) {
			for _, mate := range Mates(s.Queue, t) {
				admit(mate)
			}
		}
	}
	return admitted
}

func (s *State) unavailable(l contract.PoolLimits) int {
	count := len(l.Quarantined)
	for _, slot := range s.Slots {
		if !slices.Contains(l.Quarantined, slot.Node) {
			count++
		}
	}
	return count
}
