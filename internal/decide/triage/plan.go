package triage

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// Reason is the cause, for the operator.
func Reason(o *contract.FaultOrder) string {
	reason := o.Faults[0].Text
	if more := len(o.Faults) - 1; more > 0 {
		reason += fmt.Sprintf(" (and %d more)", more)
	}
	if o.OverLimit {
		return fmt.Sprintf("rule %s has reached its limit of %d recoveries in %s, and the fault is back: %s", o.Rule.Name, o.Rule.Runs, text.Duration(o.Rule.Per), reason)
	}
	return reason
}

// Due reports whether it is time to Plan.
func (s *State) Due(now time.Time) bool {
	return len(s.Pending) > 0 && len(s.Open) == 0 && !now.Before(s.NotBefore)
}

// NeedsDevices reports whether a pending fault may name its GPU otherwise than by its address.
func (s *State) NeedsDevices(v contract.FaultView) bool {
	return slices.ContainsFunc(s.Pending, func(f contract.Fault) bool {
		rule, _ := ruleFor(v, f)
		// A DRA device can be a virtual function.
		return f.Source == contract.FromTaint || slices.ContainsFunc(targets(f, rule), func(id string) bool {
			_, isUUID := gpu.ParseUUID(id)
			return isUUID
		})
	})
}

func targets(f contract.Fault, rule contract.FaultRule) []string {
	switch {
	case f.GPU != "":
		return []string{f.GPU}
	case len(rule.GPUs) == 0 && rule.Weight == contract.WeightRepair:
		return []string{gpu.All} // nothing is reset, so nothing is guessed
	}
	return rule.GPUs
}

// Plan drops the pending faults that need nothing, and returns the order, if any, for the heaviest
// rule's. The caller adds its recovery to Open. Other rules' faults stay, and wait for that.
func (s *State) Plan(v contract.FaultView, devices []gpu.Device, now time.Time) (order *contract.FaultOrder, decisions []Decision) {
	var live []contract.Fault
	for _, f := range s.Pending {
		rule, _ := ruleFor(v, f)
		gpus, action := s.gpusToRecover(f, rule, v, devices)
		if action != "" {
			decisions = append(decisions, Decision{f, rule.Name, action})
			continue
		}
		if live = append(live, f); order == nil || s.rank(rule) > s.rank(order.Rule) {
			order = &contract.FaultOrder{Rule: rule}
		}
		if rule.Name == order.Rule.Name {
			order.GPUs, order.Faults = keepLast(union(order.GPUs, gpus), gpu.MaxIDs), append(order.Faults, f)
		}
	}
	if s.Pending = live; order == nil {
		s.forgetFailures()
		return nil, decisions
	}
	action := Started
	if s.applyLimit(order, devices, now); order.OverLimit {
		action = OverLimit
	}
	s.Pending, s.Retry.At = slices.DeleteFunc(live, func(f contract.Fault) bool { return slices.ContainsFunc(order.Faults, f.Repeats) }), time.Time{}
	for _, f := range order.Faults {
		decisions = append(decisions, Decision{f, order.Rule.Name, action})
	}
	return order, decisions
}

// gpusToRecover returns the GPUs to recover for a fault, or else why there are none.
func (s *State) gpusToRecover(f contract.Fault, rule contract.FaultRule, v contract.FaultView, devices []gpu.Device) ([]string, Action) {
	gpus := toAddresses(targets(f, rule), devices)
	if len(gpus) == 0 {
		return nil, NoGPU
	}
	named := gpus
	if gpus = s.uncovered(f, rule, named, devices); len(gpus) == 0 {
		return nil, s.dropCovered(f, rule, named, devices)
	}
	if gpus = unquarantined(gpus, v.Quarantine); len(gpus) == 0 {
		return nil, Quarantined
	}
	if gpus = s.unmuted(f, rule, gpus); len(gpus) == 0 {
		return nil, Muted
	}
	return gpus, ""
}
