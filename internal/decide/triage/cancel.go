package triage

import (
	"slices"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

// NoteCancel extends a dismissal to the inbox, and to the faults that have left it and await their view.
func (s *State) NoteCancel(intent api.Intent, awaitingView []contract.Fault) {
	s.Cancel = &contract.FaultCancel{Intent: intent, Unread: slices.DeleteFunc(slices.Concat(awaitingView, s.Inbox), isResolved)}
}

// IsCanceling reports whether a cancel has come since the last Take.
func (s *State) IsCanceling() bool { return s.Cancel != nil && s.Dismiss }

// cancel drops the fresh faults that came before the cancel, and notes what the dismissal is about to drop.
func (s *State) cancel(v contract.FaultView, fresh []contract.Fault) (kept []contract.Fault, decisions []Decision) {
	if s.Cancel == nil || v.OptedOut {
		return fresh, nil
	}
	dropped, kept := partition(fresh, func(f contract.Fault) bool {
		rule, _ := ruleFor(v, f)
		return rule.Weight > contract.WeightReport && slices.ContainsFunc(s.Cancel.Unread, func(unread contract.Fault) bool { return isNoLater(f, unread) })
	})
	for _, f := range dropped {
		rule, _ := ruleFor(v, f)
		decisions = append(decisions, Decision{f, rule.Name, Dismissed})
	}
	if s.Dismiss {
		dropped = append(dropped, s.Pending...)
		for _, standing := range s.Standing {
			if standing.Held && !standing.Cleared {
				dropped = append(dropped, standing.Fault)
			}
		}
	}
	for _, f := range dropped {
		rule, _ := ruleFor(v, f)
		s.Cancel.Dropped, s.Cancel.GPUs = true, keepLast(union(s.Cancel.GPUs, targets(f, rule)), gpu.MaxIDs)
	}
	return kept, decisions
}

// isNoLater reports whether a fault is that report, and has not happened again since.
func isNoLater(f, report contract.Fault) bool {
	if isStanding(f.Source) {
		return f.SameCause(report) && !f.At.After(report.At)
	}
	return f.Repeats(report) && !lastSeen(f).After(lastSeen(report))
}

// TakeCancel returns, once, a cancel that has dropped a fault. It follows Take.
func (s *State) TakeCancel() (done contract.FaultCancel) {
	if s.Cancel == nil || s.Dismiss {
		return done
	}
	if s.Cancel.Dropped {
		done, s.Cancel.Intent = *s.Cancel, api.Intent{}
	}
	if !slices.ContainsFunc(s.Inbox, func(f contract.Fault) bool { return slices.ContainsFunc(s.Cancel.Unread, f.Repeats) }) {
		s.Cancel = nil
	}
	return done
}
