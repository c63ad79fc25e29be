package triage

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

// View is what the cluster, the policy and Temporal say of a node now.
type View struct {
	// NodeUID is empty when there is no such node among those that are managed.
	NodeUID    types.UID         `json:"nodeUid,omitempty"`
	OptedOut   bool              `json:"optedOut,omitempty"`
	Quarantine *marks.Quarantine `json:"quarantine,omitempty"`
	// Standing are its conditions and device taints that a rule answers.
	Standing []Fault `json:"standing,omitempty"`
	Rules    []Rule  `json:"rules,omitempty"`
	// Holder is the recovery that has the node's lock, or had it last.
	Holder marks.Owner `json:"holder,omitzero"`
}

// Rule is the part of the policy's rule for a trigger that triage goes by.
type Rule struct {
	Trigger policy.Trigger `json:"trigger"`
	Name    string         `json:"name"`
	Weight  Weight         `json:"weight"`
	GPUs    []string       `json:"gpus,omitempty"`
	Runs    int            `json:"runs"`
	Per     time.Duration  `json:"per"`
}

// Weight is how much a rule does. Of the rules that answer one burst of faults, the heaviest goes first.
type Weight int

const (
	reports Weight = iota
	resets
	reboots
	reflashes
	needsHands
)

// Match returns the rules that answer the triggers.
func Match(p *policy.Policy, triggers []policy.Trigger) (rules []Rule) {
	for _, trigger := range triggers {
		rule, ok := p.RuleFor(trigger)
		if !ok || slices.ContainsFunc(rules, func(r Rule) bool { return r.Trigger == trigger }) {
			continue
		}
		runs, per := rule.Limit.InForce()
		rules = append(rules, Rule{Trigger: trigger, Name: rule.Name, Weight: weigh(rule), GPUs: rule.GPUs, Runs: runs, Per: per})
	}
	return rules
}

func weigh(rule policy.Rule) Weight {
	switch {
	case rule.Action == policy.ActionReport:
		return reports
	case rule.Action == policy.ActionQuarantine:
		return needsHands
	case slices.Contains(rule.Methods, api.MethodReflash):
		return reflashes
	case slices.Contains(rule.Methods, api.MethodReboot):
		return reboots
	}
	return resets
}

func (v View) rule(f Fault) (Rule, bool) {
	if i := slices.IndexFunc(v.Rules, func(r Rule) bool { return r.Trigger == f.Trigger }); i >= 0 {
		return v.Rules[i], true
	}
	return Rule{}, false
}

// Triggers lists the triggers of faults.
func Triggers(faults ...[]Fault) (triggers []policy.Trigger) {
	for _, f := range slices.Concat(faults...) {
		if !slices.Contains(triggers, f.Trigger) {
			triggers = append(triggers, f.Trigger)
		}
	}
	return triggers
}
