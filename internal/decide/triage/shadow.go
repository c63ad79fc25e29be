package triage

import (
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

// The faults of rules in shadow mode have a State of their own, inside the real one.
// The same decisions run on both, and neither sees the other's faults, recoveries or counts.

const (
	// alertFresh is how long an alert is believed to fire when its rule turns active: Alertmanager's default
	// repeat_interval, and a little more. An older one may have ended without a word, and waits to be sent again.
	alertFresh = 5 * time.Hour
	// failureMute stands in for the backoff of a recovery that fails.
	failureMute = 10 * time.Minute
)

// MatchView gives a view the rules of its standing faults, and of other triggers. The rules that act are matched as if there
// were no others. One in shadow mode has the triggers that it would win if it acted, in fields that the real state does not read.
func MatchView(v *contract.FaultView, p *policy.Policy, pool string, others []contract.Trigger) {
	triggers := append(Triggers(v.Standing), others...)
	v.Rules = Match(p, triggers)
	v.ShadowRules, _ = partition(v.Rules, func(r contract.FaultRule) bool { return p.IsShadow(pool, r.Name) })
	if len(v.ShadowRules) == 0 {
		return
	}
	v.Rules, v.ShadowNames = Match(p.Acting(pool), triggers), p.ShadowNames(pool)
	v.ShadowStanding, _ = partition(v.Standing, matchedBy(v.ShadowRules))
	_, v.Standing = partition(v.Standing, onlyBy(v.ShadowRules, v.Rules))
}

func partition[T any](all []T, is func(T) bool) (those, others []T) {
	for _, item := range all {
		if is(item) {
			those = append(those, item)
		} else {
			others = append(others, item)
		}
	}
	return those, others
}

func matchedBy(rules []contract.FaultRule) func(contract.Fault) bool {
	return func(f contract.Fault) bool {
		return slices.ContainsFunc(rules, func(r contract.FaultRule) bool { return r.Trigger == f.Trigger })
	}
}

func onlyBy(rules, others []contract.FaultRule) func(contract.Fault) bool {
	return func(f contract.Fault) bool { return matchedBy(rules)(f) && !matchedBy(others)(f) }
}

// InShadow returns the state of the rules in shadow mode, or nil.
func (s *State) InShadow() *State { return (*State)(s.Shadow) }

// Remembered returns the faults that may yet count, or whose rule's mode may change.
func (s *State) Remembered() (faults []contract.Fault) {
	for _, standing := range s.Standing {
		faults = append(faults, standing.Fault)
	}
	faults = append(faults, s.ordered()...)
	if shadow := s.InShadow(); shadow != nil {
		faults = slices.Concat(faults, shadow.Pending, shadow.Remembered())
	}
	return faults
}

// ordered returns the faults that the open recoveries were started for.
func (s *State) ordered() (faults []contract.Fault) {
	for _, open := range s.Open {
		if open.Order != nil {
			faults = append(faults, open.Order.Faults...)
		}
	}
	return faults
}

// ShadowAlerts returns the alerts that count as soon as their rule turns active.
func (s *State) ShadowAlerts(now time.Time) (alerts []contract.Fault) {
	if s.Shadow == nil {
		return nil
	}
	for _, f := range s.Shadow.Standing {
		if isFiring(f, now) {
			alerts = append(alerts, f.Fault)
		}
	}
	return alerts
}

func isFiring(f contract.StandingFault, now time.Time) bool {
	return f.Fault.Source == contract.FromAlert && !f.Cleared && now.Sub(f.Heard) < alertFresh
}

// Share is what one of the two states is to Take.
type Share struct {
	Received []contract.Fault
	View     contract.FaultView
}

// Divide gives each state its share, after it has moved what they remember of the rules whose mode has changed.
// A fault that rules of both modes match goes to both.
func (s *State) Divide(received []contract.Fault, v contract.FaultView, now time.Time) (active, shadowed Share) {
	if s.Shadow == nil {
		s.Shadow = &contract.FaultState{Node: s.Node, NodeUID: s.NodeUID}
	}
	isShadow, onlyShadow := matchedBy(v.ShadowRules), onlyBy(v.ShadowRules, v.Rules)
	active.Received = s.activate(onlyBy(v.Rules, v.ShadowRules), now)
	s.shade(onlyShadow)
	for _, f := range received {
		if isShadow(f) || f.Sighting != "" { // a sighting's reason may be of either's rule
			shadowed.Received = append(shadowed.Received, f)
		}
		if !onlyShadow(f) || f.Sighting != "" {
			active.Received = append(active.Received, f)
		}
	}
	active.View, shadowed.View = v, contract.FaultView{
		NodeUID: v.NodeUID, OptedOut: v.OptedOut, Quarantine: v.Quarantine, Unknown: v.Unknown, Unpublished: v.Unpublished,
		Standing: v.ShadowStanding, Rules: v.ShadowRules,
	}
	// A condition whose reason has turned to the other's rule has not cleared.
	active.View.Unmatched = slices.Concat(v.Unmatched, conditionsOf(v.ShadowStanding, v.Standing))
	shadowed.View.Unmatched = slices.Concat(v.Unmatched, conditionsOf(v.Standing, v.ShadowStanding))
	return active, shadowed
}

func conditionsOf(faults, except []contract.Fault) (conditions []contract.Trigger) {
	for _, f := range faults {
		if f.Source == contract.FromCondition && !slices.ContainsFunc(except, f.Repeats) {
			conditions = append(conditions, contract.Trigger{NodeCondition: f.Trigger.NodeCondition, Status: f.Trigger.Status})
		}
	}
	return conditions
}

// activate has the shadow forget the faults of rules that now act, so that they are new. It returns those that no view shows.
func (s *State) activate(acts func(contract.Fault) bool, now time.Time) (again []contract.Fault) {
	var pending []contract.Fault
	var standing []contract.StandingFault
	pending, s.Shadow.Pending = partition(s.Shadow.Pending, acts)
	standing, s.Shadow.Standing = partition(s.Shadow.Standing, func(f contract.StandingFault) bool { return acts(f.Fault) })
	held := slices.Concat(s.Pending, s.ordered())
	again = slices.DeleteFunc(pending, func(f contract.Fault) bool { return isStanding(f.Source) || slices.ContainsFunc(held, f.Repeats) })
	for _, f := range standing {
		s.Shadow.Covers = nil // no pretended reset answers it, should it come back to the shadow
		if isFiring(f, now) {
			again = append(again, f.Fault)
		}
		if !f.Redated { // it keeps its own time, so that a real reset since then has answered it
			s.Unmatched = slices.DeleteFunc(slices.Clone(s.Unmatched), func(t contract.Trigger) bool { return isAmong(f.Fault, []contract.Trigger{t}) })
		}
	}
	return again
}

// shade hands the shadow the faults of rules that no longer act.
func (s *State) shade(isShadow func(contract.Fault) bool) {
	var pending []contract.Fault
	var standing []contract.StandingFault
	pending, s.Pending = partition(s.Pending, isShadow)
	standing, s.Standing = partition(s.Standing, func(f contract.StandingFault) bool { return isShadow(f.Fault) })
	shadow := s.InShadow()
	for _, f := range pending {
		merge(&shadow.Pending, f)
	}
	for _, f := range standing {
		if shadow.findStanding(f.Fault) < 0 {
			shadow.makeRoom()
			shadow.Standing = append(shadow.Standing, f)
		}
	}
}

// WithdrawShadowed takes back the recoveries whose rule is now in shadow mode. Their faults return when they end, and then go to the shadow.
func (s *State) WithdrawShadowed(v contract.FaultView) {
	for i := range s.Open {
		open := &s.Open[i]
		rule := contract.RuleOfRecovery(s.Node, open.Owner.WorkflowID)
		if (open.Order != nil || open.Answers != nil) && slices.Contains(v.ShadowNames, rule) {
			open.Unwanted = string(Shadowed)
		}
	}
}

// EndShadow notes how and when a shadow run ended. A reset counts as made at once, and as a cure. Nothing is tried again.
func (s *State) EndShadow(run string, outcome api.ShadowOutcome, affected []string, at time.Time) {
	i := slices.IndexFunc(s.Open, func(r contract.OpenRecovery) bool { return r.Owner.Run == run })
	if i < 0 {
		return
	}
	order := s.Open[i].Order
	mute := contract.RuleRun{Rule: order.Rule.Name, GPUs: order.GPUs, EndedAt: at, Expires: at.Add(failureMute)}
	switch {
	case order.OverLimit || order.Rule.Weight == contract.WeightRepair:
		mute.Expires = at.Add(order.Rule.Per)
	case outcome != api.WouldFail:
		s.End(run, contract.Outcome{EndedAt: at, Reset: &contract.ResetSpan{GPUs: affected, From: at, Until: at}}, at)
		return
	}
	s.Open, s.Muted = slices.Delete(s.Open, i, i+1), keepLast(append(s.Muted, mute), maxCovers)
}

// unmuted leaves out the GPUs on which a shadow run has had the rule's last word. Nothing cures them, so their
// kernel lines go on. A standing fault needs no such bound, since it is new only once it has cleared.
func (s *State) unmuted(f contract.Fault, rule contract.FaultRule, gpus []string) []string {
	for _, mute := range s.Muted {
		if mute.Rule == rule.Name && !isStanding(f.Source) {
			gpus = without(gpus, mute.GPUs)
		}
	}
	return gpus
}

// DropIdleShadow forgets a shadow that has nothing to remember.
func (s *State) DropIdleShadow(now time.Time) {
	if shadow := s.InShadow(); shadow != nil && len(shadow.Open) == 0 && shadow.Wake(now).IsZero() {
		s.Shadow = nil
	}
}
