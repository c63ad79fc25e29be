package pool

import (
	"fmt"
	"strings"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// Status says what is going on in the pool.
func (s *State) Status(l contract.PoolLimits) api.PoolStatus {
	status := api.PoolStatus{
		Name: s.Name, Retired: l.Retired, LastAction: s.LastAction, Nodes: l.Nodes, MaxConcurrent: l.Concurrent, MaxUnavailable: l.Unavailable,
		Recovering: nodesOf(s.Slots), Queued: nodesOf(s.Queue), Quarantined: append([]string{}, l.Quarantined...),
	}
	var blocked, parts []string
	for _, slot := range s.Slots {
		if slot.Budgets != "" {
			blocked = append(blocked, fmt.Sprintf("%s (%s)", slot.Node, slot.Budgets))
		}
	}
	pauses := s.pauses()
	switch {
	case len(pauses) > 0:
		status.Reason, parts = api.PoolPaused, []string{strings.Join(pauses, "; "), "to go on: gpu-recovery pool resume " + s.Name}
	case len(blocked) > 0 && len(blocked) == len(s.Slots) && (len(s.Slots) >= l.Concurrent || s.unavailable(l) >= l.Unavailable):
		status.Reason = api.PoolPDBBlocked
	case len(s.Slots)+len(s.Queue) > 0:
		status.Reason = api.PoolRolloutInProgress
	default:
		status.Reason, parts = api.PoolIdle, []string{"nothing is running"}
	}
	if l.Retired {
		parts = append(parts, "it is no longer in the policy")
	}
	list := func(label string, items []string) {
		if len(items) > 0 {
			parts = append(parts, label+" "+text.List(items, 10))
		}
	}
	list("recovering", status.Recovering)
	list("blocked by budgets:", blocked)
	list("queued:", status.Queued)
	if len(s.Slots) == 0 && len(s.Queue) > 0 && len(pauses) == 0 {
		if why := s.Blocker(s.Queue[0], l); why != nil {
			parts = append(parts, why.Reason)
		}
	}
	list("quarantined:", status.Quarantined)
	if len(pauses) == 0 && s.LastAction.Kind == api.ActionResume {
		parts = append(parts, request.Attributed("last resumed", s.LastAction.Intent))
	}
	status.Message = strings.Join(parts, "; ")
	return status
}

func (s *State) pauses() (reasons []string) {
	if s.Paused != "" {
		reasons = []string{s.Paused}
	}
	for _, pause := range s.Inherited {
		if pause.InForce {
			reasons = append(reasons, fmt.Sprintf("the nodes that were in pool %s are still paused: %s", pause.Pool, pause.Reason))
		}
	}
	return reasons
}

func nodesOf(tickets []contract.Ticket) []string {
	return text.Map(tickets, func(t contract.Ticket) string { return t.Node })
}
