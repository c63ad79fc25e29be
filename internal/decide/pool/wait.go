package pool

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// cause is why a ticket waits. The values are stored, within Ticket.LastWait.
type cause string

const (
	noWait         cause = ""
	nodeBusy       cause = "node-busy"
	paused         cause = "paused"
	pauseInherited cause = "pause-inherited"
	windowClosed   cause = "window-closed"
	slotsTaken     cause = "slots-taken"
	tooManyOffline cause = "unavailable"
	gangIncomplete cause = "gang-incomplete"
	gangTooLarge   cause = "gang-needs-slots"
	behindGang     cause = "behind-gang"
)

// wait is why a ticket cannot have a slot now. It holds facts and no message, since it decides who is signalled.
// It names no other node's recovery, so that a moving queue does not signal everyone in it.
type wait struct {
	cause cause
	// holder is the workflow that has the ticket's node, or the other pool whose pause holds it.
	holder      string
	opensAt     string
	limit       int
	quarantined []string
}

func (s *State) waitOf(t contract.Ticket, l contract.PoolLimits) wait {
	if i := slices.IndexFunc(s.Slots, func(slot contract.Ticket) bool { return slot.Node == t.Node }); i >= 0 {
		return wait{cause: nodeBusy, holder: s.Slots[i].WorkflowID}
	}
	switch {
	case s.Paused != "":
		return wait{cause: paused}
	case t.HeldBy != "":
		return wait{cause: pauseInherited, holder: t.HeldBy}
	case t.Windowed && !l.OpensAt.IsZero():
		return wait{cause: windowClosed, opensAt: l.OpensAt.UTC().Format(time.RFC3339)}
	case len(s.Slots) >= l.Concurrent:
		return wait{cause: slotsTaken, limit: l.Concurrent}
	case !slices.Contains(l.Quarantined, t.Node) && s.unavailable(l) >= l.Unavailable:
		return wait{cause: tooManyOffline, limit: l.Unavailable, quarantined: l.Quarantined}
	}
	return s.gangWaitOf(t, l)
}

// TakeChangedWaits returns the queued tickets whose reason to wait has changed since it was last sent, and records the new one.
func (s *State) TakeChangedWaits(l contract.PoolLimits) (tickets []contract.Ticket) {
	for i, t := range s.Queue {
		if w := s.waitOf(t, l); w.cause != noWait {
			id := text.Hash(append([]string{string(w.cause), w.holder, w.opensAt, fmt.Sprint(w.limit)}, w.quarantined...)...)
			if s.Queue[i].LastWait, s.Queue[i].Told = id, 0; id != t.LastWait {
				tickets = append(tickets, t)
			}
		}
	}
	return tickets
}

// Blocker says why a ticket cannot have a slot now, or returns nil.
func (s *State) Blocker(t contract.Ticket, l contract.PoolLimits) *api.Blocker {
	b := api.Blocker{Kind: api.BlockerPool, Name: s.Name}
	switch w := s.waitOf(t, l); w.cause {
	case noWait:
		return nil
	case nodeBusy:
		b = NodeBusy(t.Node, w.holder)
	case paused:
		b.Reason, b.Hint = "paused: "+s.Paused, "To go on: gpu-recovery pool resume "+s.Name
	case pauseInherited:
		b.Reason, b.Hint = "paused as part of pool "+w.holder, "To go on: gpu-recovery pool resume "+s.Name
		if i := slices.IndexFunc(s.Inherited, func(p contract.PoolPause) bool { return p.Pool == w.holder }); i >= 0 {
			b.Reason += ": " + s.Inherited[i].Reason
		}
	case windowClosed:
		b.Reason, b.Hint = "its maintenance window opens at "+w.opensAt, "A recovery started by hand does not wait for it."
	case slotsTaken:
		b.Reason, b.Hint = fmt.Sprintf("all its %d slot(s) are taken", w.limit), "See by whom: gpu-recovery pool status "+s.Name
	case tooManyOffline:
		b.Reason = fmt.Sprintf("it allows %d unavailable node(s), and these are quarantined: %s", w.limit, text.List(w.quarantined, 5))
		b.Hint = "Repair one and run gpu-recovery release NODE, or raise the pool's maxUnavailable."
	case gangIncomplete:
		b.Reason, b.Hint = "the other nodes of a gang are not ready to go with this one", "They go together, so that the gang restarts once."
	case gangTooLarge:
		b.Reason, b.Hint = fmt.Sprintf("the nodes of a gang wait for %d free slots, to go together", w.limit), "See who has them: gpu-recovery pool status "+s.Name
	case behindGang:
		b.Reason, b.Hint = "its free slots are kept for the nodes of a gang, which came first", "See the queue: gpu-recovery pool status "+s.Name
	}
	return &b
}

// NodeBusy is the blocker of a recovery that waits for another on its node.
func NodeBusy(node, workflowID string) api.Blocker {
	return api.Blocker{
		Kind: api.BlockerRecovery, Name: workflowID, Reason: "is recovering this node",
		Hint: "This one follows it. See how far it is: gpu-recovery status " + node,
	}
}

// WithPause adds the operator's pause to the answers that tell a recovery to wait.
func (s *State) WithPause(answers []contract.AddressedAnswer) []contract.AddressedAnswer {
	for i := range answers {
		if answers[i].Answer.Blocker != nil {
			answers[i].Pause = s.PausedBy()
		}
	}
	return answers
}
