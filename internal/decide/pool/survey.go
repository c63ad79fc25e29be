package pool

import (
	"slices"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// Busy reports whether the pool has anything that must not be forgotten.
func (s *State) Busy() bool { return s.Paused != "" || len(s.Queue)+len(s.Slots) > 0 }

// Restore takes over what the pool's last workflow had when it was ended. A terminate does not lift a pause: only a resume does.
func (s *State) Restore(before contract.PoolState) {
	if !s.Resumed {
		since := s.PausedBy()
		if before.Paused != "" || s.Paused == "" {
			s.Paused, s.LastAction = before.Paused, before.LastAction
		}
		if since.Kind != "" {
			s.Pause(since)
		}
		s.PausedScopes, s.Lifted = before.PausedScopes, before.Lifted
		s.FailuresInARow = before.FailuresInARow
		again := func(old contract.PoolFault) bool {
			return slices.ContainsFunc(s.Faults, func(f contract.PoolFault) bool { return f.Node == old.Node })
		}
		s.Faults = append(slices.DeleteFunc(slices.Clone(before.Faults), again), s.Faults...)
	}
	queue := slices.Clone(before.Queue)
	for i := range queue {
		queue[i].LastWait = "" // it may never have been sent
	}
	s.Queue = slices.Concat(queue, slices.DeleteFunc(s.Queue, (*State)(&before).Queued))
	s.Scope, s.Rebuilding = before.Scope, false
	s.Adopt(before.Slots)
}

// Adopt counts slots that this workflow did not give out, whatever its limits.
func (s *State) Adopt(slots []contract.Ticket) {
	for _, slot := range slots {
		if !s.Holds(slot) {
			s.Slots = append(s.Slots, slot)
		}
	}
	s.Queue = slices.DeleteFunc(s.Queue, s.Holds)
}

// TakeSurvey brings the pool in line with what is true. Each queued ticket must then be placed anew.
func (s *State) TakeSurvey(survey contract.PoolSurvey) {
	s.Adopt(survey.Slots)
	s.Layout, s.Inherited = survey.Layout, survey.Inherited
	if survey.Scope != nil {
		s.Scope = *survey.Scope
	}
	for i := range s.Queue {
		s.Queue[i].Placed = false
	}
}

// Unplaced returns the nodes of the queued tickets that Place has yet to see.
func (s *State) Unplaced() (nodes []string) {
	for _, t := range s.Queue {
		if !t.Placed {
			nodes = append(nodes, t.Node)
		}
	}
	return nodes
}

// Place notes what holds each of the nodes. It drops the tickets that belong in another pool, and returns their answers.
func (s *State) Place(nodes []string, placement contract.Placement) (moved []contract.AddressedAnswer) {
	asked := make(map[string]bool, len(nodes))
	for _, node := range nodes {
		asked[node] = true
	}
	kept := s.Queue[:0]
	for _, t := range s.Queue {
		if pool := placement.Moved[t.Node]; pool != "" {
			moved = append(moved, contract.AddressedAnswer{To: t, Answer: contract.PoolAnswer{Join: pool, Since: t.Since}})
			continue
		}
		if asked[t.Node] {
			t.Placed, t.HeldBy = true, placement.HeldBy[t.Node]
		}
		kept = append(kept, t)
	}
	s.Queue = kept
	return moved
}

// PinPause notes which nodes a pause holds, so that it goes on holding them under another policy.
func (s *State) PinPause() {
	if s.Paused != "" && !slices.ContainsFunc(s.PausedScopes, s.Scope.Equal) {
		s.PausedScopes = append(s.PausedScopes, s.Scope)
	}
}

// Lift ends the pause for the nodes of another pool.
func (s *State) Lift(scope contract.PoolScope) {
	if s.Paused != "" && !slices.ContainsFunc(s.Lifted, scope.Equal) {
		s.Lifted = append(s.Lifted, scope)
	}
}

// Outgrown returns the pause as far as it may hold nodes of other pools. now is the pool's scope, or nil once it has left the policy.
func (s *State) Outgrown(now *contract.PoolScope) (pause contract.PoolPause, found bool) {
	scopes := slices.Clone(s.PausedScopes)
	if now != nil {
		scopes = slices.DeleteFunc(scopes, now.Equal)
	} else if len(scopes) == 0 {
		scopes = []contract.PoolScope{s.Scope} // every node, if the pool never learnt its own
	}
	return contract.PoolPause{Pool: s.Name, Reason: s.Paused, Scopes: scopes, Lifted: s.Lifted}, s.Paused != "" && len(scopes) > 0
}
