package triage

import (
	"slices"
	"time"
)

// Sign is a condition, a device taint or an alert that has been dealt with, and may still be up.
type Sign struct {
	Fault Fault `json:"fault"`
	// Reported is set when its rule only reported it, so that it counts once the rule does more.
	Reported bool `json:"reported,omitempty"`
	Cleared  bool `json:"cleared,omitempty"`
	// Held is set when it came back too soon to be a new fault. It becomes one by staying up.
	Held bool `json:"held,omitempty"`
	// Flapped is set when it came back again while it was held.
	Flapped bool `json:"flapped,omitempty"`
	// Moved is when it last rose or cleared; Heard, when it was last said to be up.
	Moved time.Time `json:"moved"`
	Heard time.Time `json:"heard"`
}

// Held returns the signs that may yet become faults.
func (s *State) Held() (faults []Fault) {
	for _, sign := range s.Signs {
		if sign.Held {
			faults = append(faults, sign.Fault)
		}
	}
	return faults
}

// sift returns the faults that are new.
func (s *State) sift(news []Fault, v View, now time.Time) (fresh []Fault, verdicts []Verdict) {
	for _, sign := range slices.Clone(s.Signs) {
		if sign.Fault.Source != FromAlert && !slices.ContainsFunc(v.Standing, sign.Fault.repeats) {
			s.clear(sign.Fault, v, now)
		}
	}
	for _, f := range slices.Concat(news, v.Standing) {
		rule, answered := v.rule(f)
		switch {
		case f.Resolved:
			s.clear(f, v, now)
		case !f.Source.isSign() || !answered || v.OptedOut || v.NodeUID == "":
			fresh = append(fresh, f) // not remembered, so a sign still counts when its turn comes
		default:
			isNew, isBack := s.raise(f, rule.Weight == reports, now)
			if isNew {
				fresh = append(fresh, f.seenAt(now))
			} else if isBack {
				verdicts = append(verdicts, Verdict{f, rule.Name, Flapping})
			}
		}
	}
	for i := range s.Signs {
		if sign := &s.Signs[i]; sign.Held && !sign.Cleared && now.Sub(sign.Moved) >= sign.hold() {
			sign.Held, sign.Flapped, fresh = false, false, append(fresh, sign.Fault.seenAt(sign.Moved))
		}
	}
	return fresh, verdicts
}

func (s *State) findSign(f Fault) int {
	return slices.IndexFunc(s.Signs, func(sign Sign) bool { return sign.Fault.repeats(f) })
}

// raise notes that a sign is up. It is neither new nor back when it is only said again.
func (s *State) raise(f Fault, reported bool, now time.Time) (isNew, isBack bool) {
	risen := Sign{Fault: f, Reported: reported, Moved: now, Heard: now}
	i := s.findSign(f)
	if i < 0 {
		s.makeRoom()
		s.Signs = append(s.Signs, risen)
		return true, false
	}
	sign := &s.Signs[i]
	switch roseAgain := f.At.After(sign.Fault.At) || f.At.IsZero() && sign.Cleared; {
	case sign.Reported && !reported:
		*sign = risen
		return true, false
	case roseAgain:
		risen.Held = now.Sub(sign.Moved) < settle
		risen.Flapped = risen.Held && sign.Held
		*sign = risen
		return !risen.Held, risen.Held
	case sign.Cleared && f.At.Equal(sign.Fault.At):
		sign.Cleared, sign.Moved = false, now
	}
	sign.Heard = now
	return false, false
}

func (s *State) clear(f Fault, v View, now time.Time) {
	i := s.findSign(f)
	switch {
	case i < 0 || f.At.Before(s.Signs[i].Fault.At):
	case v.Quarantine != nil:
		s.Signs = slices.Delete(s.Signs, i, i+1) // someone is repairing it, and what rises after the release is new
	case !s.Signs[i].Cleared:
		s.Signs[i].Cleared, s.Signs[i].Moved = true, now
	}
}

// makeRoom gives up the sign that would be forgotten first. One that stands never is, or it would be new at each look.
func (s *State) makeRoom() {
	var first time.Time
	for _, sign := range s.Signs {
		first = earliest(first, sign.expires())
	}
	if i := slices.IndexFunc(s.Signs, func(sign Sign) bool { return sign.expires().Equal(first) }); len(s.Signs) >= maxFaults {
		s.Signs = slices.Delete(s.Signs, i, i+1)
	}
}

// expires is zero for as long as the cluster shows the sign.
func (s Sign) expires() time.Time {
	switch {
	case s.Cleared:
		return s.Moved.Add(settle)
	case s.Fault.Source == FromAlert:
		return s.Heard.Add(alertMemory)
	}
	return time.Time{}
}

// hold is how long a sign that came back must stay up. A GPU that fails again after its reset should not wait long.
func (s Sign) hold() time.Duration {
	if s.Flapped || s.Fault.Source == FromAlert {
		return settle
	}
	return firstHold
}

func (s Sign) wake(now time.Time) time.Time {
	if s.Held && !s.Cleared {
		return s.Moved.Add(s.hold())
	}
	return earliest(s.expires(), now.Add(recheck))
}
