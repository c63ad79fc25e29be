package triage

import (
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// dropRepeats returns the faults that are new.
func (s *State) dropRepeats(received []contract.Fault, v contract.FaultView, now time.Time) (fresh []contract.Fault, decisions []Decision) {
	for _, standing := range slices.Clone(s.Standing) {
		if standing.Fault.Source != contract.FromAlert && !slices.ContainsFunc(v.Standing, standing.Fault.SameCause) {
			s.clear(standing.Fault, v, now)
			if i := s.findStanding(standing.Fault); i >= 0 {
				s.Standing[i].Unsure = !s.Legacy && (standing.Unsure || !standing.Cleared) && isSilent(standing.Fault, v)
			}
		}
	}
	for _, f := range slices.Concat(received, v.Standing) {
		rule, matched := ruleFor(v, f)
		switch {
		case f.Sighting != "":
			s.sight(f, v, now)
		case f.Resolved:
			s.clear(f, v, now)
		case !isStanding(f.Source) || !matched || v.OptedOut || v.NodeUID == "":
			fresh = append(fresh, f) // not remembered, so a standing fault still counts when its turn comes
		case s.escalate(f, rule.Weight, now):
			f.At = now // a new reason need not change the condition's time
			fresh = append(fresh, f)
		default:
			isNew, isBack := s.raise(f, rule.Weight, now)
			if isNew {
				fresh = append(fresh, dated(s.Standing[s.findStanding(f)]))
			} else if isBack {
				decisions = append(decisions, Decision{f, rule.Name, Flapping})
			}
		}
	}
	for i := range s.Standing {
		switch standing := &s.Standing[i]; {
		case standing.Held && !standing.Cleared && now.Sub(standing.Moved) >= holdOf(*standing):
			standing.Held, standing.Flapped, standing.Unanswered, fresh = false, false, false, append(fresh, dated(*standing))
		case hasOutlasted(*standing):
			// It keeps its time, so that a reset since it rose answers it.
			f := dated(*standing)
			f.At, f.Outlasted = earliest(f.At, standing.Moved), true
			standing.LateUntil, fresh = time.Time{}, append(fresh, f)
		}
	}
	s.Unmatched = v.Unmatched
	return fresh, decisions
}

// dated returns a standing fault with the time from which it counts.
func dated(s contract.StandingFault) contract.Fault {
	if s.Redated {
		s.Fault.At = s.Moved
		return s.Fault
	}
	return seenAt(s.Fault, s.Moved)
}

// hasOutlasted reports whether an alert was heard firing when a late report would have ended.
func hasOutlasted(s contract.StandingFault) bool {
	return !s.LateUntil.IsZero() && !s.Cleared && !s.Held && s.Heard.After(s.LateUntil)
}

// isAmong reports whether a fault's condition and status are listed, whatever its reason.
func isAmong(f contract.Fault, conditions []contract.Trigger) bool {
	f.Trigger.Reason = ""
	return slices.Contains(conditions, f.Trigger)
}

func (s *State) findStanding(f contract.Fault) int {
	return slices.IndexFunc(s.Standing, func(standing contract.StandingFault) bool { return standing.Fault.SameCause(f) })
}

// isSilent reports whether a fault's source says neither that it stands nor that it has cleared, as while a DRA driver restarts.
func isSilent(f contract.Fault, v contract.FaultView) bool {
	return f.Source == contract.FromTaint && v.Unpublished || slices.Contains(v.Unknown, f.Trigger.NodeCondition) || isAmong(f, v.Unmatched)
}

// sight notes that a standing fault had cleared, though no view showed that. If nobody was
// watching, a later time is believed, unless a new reason or the source's habits explain it.
func (s *State) sight(f contract.Fault, v contract.FaultView, now time.Time) {
	i := s.findStanding(f)
	if i < 0 || !f.At.After(s.Standing[i].Fault.At) {
		return
	}
	if standing := &s.Standing[i]; f.Sighting == contract.SeenRising || !standing.Restamped && !standing.Unsure && standing.Fault.Repeats(f) {
		standing.Unsure = false
		s.clear(f, v, now)
	}
}

// escalate reports whether a condition that stayed up now has a reason whose rule does more.
func (s *State) escalate(f contract.Fault, weight contract.Weight, now time.Time) bool {
	i := s.findStanding(f)
	if s.Legacy || i < 0 {
		return false
	}
	standing := &s.Standing[i]
	// A state of the first release has no weight.
	if standing.Cleared && !standing.Unsure || standing.Weight == contract.WeightReport || weight <= standing.Weight || standing.Fault.Repeats(f) {
		return false
	}
	*standing = contract.StandingFault{Fault: f, Weight: weight, Moved: now, Heard: now}
	return true
}

// raise notes that a standing fault is up. A mere repeat of its report is neither new nor back.
func (s *State) raise(f contract.Fault, weight contract.Weight, now time.Time) (isNew, isBack bool) {
	reported := weight == contract.WeightReport
	raised := contract.StandingFault{Fault: f, Reported: reported, Weight: weight, Moved: now, Heard: now}
	raised.Redated = !s.Legacy && isAmong(f, s.Unmatched)
	i := s.findStanding(f)
	if i < 0 {
		s.makeRoom()
		s.Standing = append(s.Standing, raised)
		return true, false
	}
	standing := &s.Standing[i]
	switch raisedAgain := f.At.After(standing.Fault.At) || f.At.IsZero() && standing.Cleared; {
	case standing.Reported && !reported:
		raised.Redated = !s.Legacy
		*standing = raised
		return true, false
	case raisedAgain && !s.Legacy && f.Source != contract.FromAlert && (!standing.Cleared || standing.Unsure):
		standing.Cleared, standing.Restamped = false, true
	case raisedAgain:
		raised.Held = now.Sub(standing.Moved) < flapWindow
		raised.Flapped = raised.Held && standing.Held
		raised.Unanswered = raised.Held && standing.Unanswered
		*standing = raised
		return !raised.Held, raised.Held
	case standing.Cleared && f.At.Equal(standing.Fault.At):
		standing.Cleared, standing.Moved = false, now
		standing.Held = standing.Held || standing.Unanswered
	}
	standing.Heard, standing.Unsure = now, false
	return false, false
}

func (s *State) clear(f contract.Fault, v contract.FaultView, now time.Time) {
	i := s.findStanding(f)
	switch {
	case i < 0 || f.At.Before(s.Standing[i].Fault.At):
	case v.Quarantine != nil:
		s.Standing = slices.Delete(s.Standing, i, i+1) // someone is repairing it, and a fault after the release is new
	case !s.Standing[i].Cleared:
		s.Standing[i].Cleared, s.Standing[i].Moved = true, now
	}
}

// makeRoom drops the standing fault that expires first. One that the cluster still shows is kept, or it would count as new each time.
func (s *State) makeRoom() {
	var first time.Time
	for _, standing := range s.Standing {
		first = earliest(first, expiryOf(standing))
	}
	if i := slices.IndexFunc(s.Standing, func(standing contract.StandingFault) bool { return expiryOf(standing).Equal(first) }); len(s.Standing) >= MaxFaults {
		s.Standing = slices.Delete(s.Standing, i, i+1)
	}
}

// expiryOf is zero for as long as the cluster shows the standing fault.
func expiryOf(s contract.StandingFault) time.Time {
	switch {
	case s.Cleared:
		return s.Moved.Add(flapWindow)
	case s.Fault.Source == contract.FromAlert:
		return s.Heard.Add(alertMemory)
	}
	return time.Time{}
}

// holdOf is how long a standing fault that came back must stay up. A GPU that fails again after its reset should not wait long.
func holdOf(s contract.StandingFault) time.Duration {
	if !s.Unanswered && (s.Flapped || s.Fault.Source == contract.FromAlert) {
		return flapWindow
	}
	return firstHold
}

func wakeOf(s contract.StandingFault, now time.Time) time.Time {
	switch {
	case s.Held && !s.Cleared:
		return s.Moved.Add(holdOf(s))
	case hasOutlasted(s):
		return now
	}
	return earliest(expiryOf(s), now.Add(recheck))
}
