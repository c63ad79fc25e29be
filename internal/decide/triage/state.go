package triage

import (
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

const (
	// burstWindow lets the rest of a burst arrive, so that it is one recovery under the heaviest rule.
	burstWindow = time.Second
	// alertLag covers a scrape and an evaluation. An alert's "for" comes on top, and is defaultAlertFor unless its rule says.
	alertLag, defaultAlertFor = 2 * time.Minute, 15 * time.Minute
	// flapWindow is how long a standing fault must stay clear, or stay up once it flaps, to be a new fault.
	flapWindow = 10 * time.Minute
	// firstHold is how long one that has come back only once must stay up.
	firstHold = 5 * time.Second
	// alertMemory outlasts any repeat_interval, which Alertmanager's own retention caps at five days.
	alertMemory = 8 * 24 * time.Hour
	// recheck finds the standing fault that cleared while no worker was running.
	recheck = 6 * time.Hour
	// policyPropagation is how long a ConfigMap's edit may take to reach every worker.
	policyPropagation = 2 * time.Minute

	// MaxFaults and the other two keep the state far below what Temporal carries over to a new run.
	MaxFaults, maxCovers, maxRuns = 256, 32, 1024
)

// State adds the decisions to the stored state.
type State contract.FaultState

// Action is what became of a fault.
type Action string

// The actions. They are also the values of a metric's label.
const (
	Started     Action = "started"
	Reported    Action = "reported"
	Covered     Action = "covered"
	Late        Action = "late"
	Cleared     Action = "cleared"
	Dismissed   Action = "dismissed"
	Flapping    Action = "flapping"
	NoRule      Action = "no-rule"
	NoNode      Action = "no-node"
	NoGPU       Action = "no-gpu"
	OptedOut    Action = "opted-out"
	Quarantined Action = "quarantined"
	OverLimit   Action = "over-limit"
	Overflow    Action = "overflow"
	// Muted and Shadowed are in no metric. The first befalls only a shadow's faults, and the second only a recovery.
	Muted    Action = "muted"
	Shadowed Action = "shadowed"
)

// Decision says what became of a fault.
type Decision struct {
	Fault  contract.Fault
	Rule   string
	Action Action
}

// merge returns false when the list is full.
func merge(list *[]contract.Fault, f contract.Fault) bool {
	if i := slices.IndexFunc(*list, f.Repeats); i >= 0 {
		mergeTimes(&(*list)[i], f)
		return true
	}
	if len(*list) >= MaxFaults {
		return false
	}
	*list = append(*list, f)
	return true
}

// Take sorts the faults that were taken from the inbox, and the standing ones, into Pending or a decision.
// The view must have the rules for those, for Pending and for Remembered.
func (s *State) Take(received []contract.Fault, v contract.FaultView, now time.Time) (decisions []Decision) {
	if v.NodeUID != s.NodeUID && s.NodeUID != "" {
		// The node was replaced, so the old state does not apply.
		*s = State{Node: s.Node, Inbox: s.Inbox, Open: s.Open, Events: s.Events, Cancel: s.Cancel, Shadow: s.Shadow, Legacy: s.Legacy, Unfenced: s.Unfenced}
		for i := range s.Open {
			s.Open[i].Dismissed = !s.Unfenced
		}
	}
	s.NodeUID = v.NodeUID
	s.dropExpired(now)
	if s.inheritFence(v) {
		s.adopt(v)
	}
	fresh, decisions := s.dropRepeats(received, v, now)
	fresh, canceled := s.cancel(v, fresh)
	fresh, dismissed := s.dismiss(v, fresh)
	decisions = slices.Concat(decisions, canceled, dismissed)
	waiting := s.Pending
	s.Pending = nil
	for _, f := range slices.Concat(waiting, fresh) {
		// A standing fault without a time, or a clock that runs ahead, must not date a fault after the reset that fixed it.
		if isStanding(f.Source) || f.At.IsZero() {
			f.At = earliest(f.At, now)
		}
		rule, matched := ruleFor(v, f)
		var action Action
		switch {
		case v.NodeUID == "":
			action = NoNode
		case !matched:
			action = NoRule
			s.leaveUnanswered(f) // one worker's policy may only be behind
		case v.OptedOut:
			action = OptedOut
		case rule.Weight == contract.WeightReport:
			action = Reported
		case merge(&s.Pending, f):
			if v.Quarantine != nil && lastSeen(f).After(s.UnderQuarantine.At) {
				s.UnderQuarantine = contract.Fault{Source: f.Source, Text: f.Text, At: earliest(lastSeen(f), now)}
			}
			continue
		default:
			action = Overflow
		}
		decisions = append(decisions, Decision{f, rule.Name, action})
	}
	decisions = append(decisions, s.dropCleared(received, v)...)
	isNew := func(f contract.Fault) bool { return !slices.ContainsFunc(waiting, f.Repeats) }
	if len(waiting) == 0 && len(s.Pending) > 0 {
		s.NotBefore = now.Add(burstWindow)
	} else if !s.Retry.At.IsZero() && slices.ContainsFunc(s.Pending, isNew) {
		s.NotBefore = earliest(s.NotBefore, now.Add(burstWindow)) // another fault does not wait out this one's backoff
	}
	s.forgetFailures()
	// Only the view for faults that already waited lists the recoveries, which say more than Holder does.
	if len(s.Pending) > 0 && (len(waiting) > 0 || s.Legacy) {
		s.adopt(v)
	}
	return decisions
}

// adopt has the pending faults wait for the recoveries that this state knows nothing of.
func (s *State) adopt(v contract.FaultView) {
	if s.Legacy {
		v.Recoveries = nil
	}
	for _, r := range slices.Concat(v.Recoveries, []contract.OpenRecovery{{Owner: v.Holder}}) {
		if r.Owner.Run != "" && !s.knows(r.Owner.Run) {
			s.Open = append(s.Open, r)
		}
	}
}

// Since returns the time of the oldest fault that waits for no recovery yet, or zero.
func (s *State) Since() (oldest time.Time) {
	if len(s.Open) == 0 {
		for _, f := range s.Pending {
			oldest = earliest(oldest, f.At)
		}
	}
	return oldest
}

// HasOpen reports whether a recovery or a shadow run is open.
func (s *State) HasOpen() bool { return len(s.Open) > 0 || s.Shadow != nil && len(s.Shadow.Open) > 0 }

func (s *State) knows(run string) bool {
	return slices.ContainsFunc(s.Open, func(r contract.OpenRecovery) bool { return r.Owner.Run == run }) ||
		slices.ContainsFunc(s.Covers, func(c contract.Cover) bool { return c.Run == run })
}

func (s *State) dropExpired(now time.Time) {
	expired := func(r contract.RuleRun) bool { return !now.Before(r.Expires) }
	s.Runs, s.Muted = slices.DeleteFunc(s.Runs, expired), slices.DeleteFunc(s.Muted, expired)
	s.Standing = slices.DeleteFunc(s.Standing, func(standing contract.StandingFault) bool {
		expires := expiryOf(standing)
		return !expires.IsZero() && !now.Before(expires)
	})
}

// Wake returns when the state next changes by itself. Zero means never: then,
// unless a recovery is open or the inbox is not empty, nothing is left to remember.
func (s *State) Wake(now time.Time) (at time.Time) {
	if len(s.Pending) > 0 && len(s.Open) == 0 {
		at = latest(s.NotBefore, now)
	}
	for _, standing := range s.Standing {
		at = earliest(at, wakeOf(standing, now))
	}
	if len(s.Unmatched) > 0 {
		at = earliest(at, now.Add(recheck))
	}
	var lastUse time.Time
	for _, run := range slices.Concat(s.Runs, s.Muted) {
		lastUse = latest(lastUse, run.Expires)
	}
	for _, cover := range s.Covers {
		lastUse = latest(lastUse, cover.Until.Add(alertLag))
	}
	if lastUse.After(now) {
		at = earliest(at, lastUse)
	}
	if shadow := s.InShadow(); shadow != nil {
		at = earliest(at, shadow.Wake(now))
	}
	return at
}

func keepLast[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }
