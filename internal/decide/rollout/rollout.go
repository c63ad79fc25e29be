// Package rollout decides which of a rollout's nodes go next, and when it stops. It reads no clock and does no I/O.
package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// MaxNodes is how many nodes one rollout may select.
const MaxNodes = 5000

const maxSelectorBytes = 4096

// Clean returns the input in canonical form, or every error in it. The selector's syntax is checked where it is used.
func Clean(r api.Rollout) (api.Rollout, error) {
	each, err := request.Clean(Request(r, "any"))
	r.Selector, r.GPUs, r.Method, r.Reason = strings.TrimSpace(r.Selector), each.GPUs, each.Method, each.Reason
	if r.Selector == "" {
		err = errors.Join(err, errors.New("selector: one is required; an empty selector never means every node"))
	} else if len(r.Selector) > maxSelectorBytes {
		err = errors.Join(err, fmt.Errorf("selector: it is %d bytes; the limit is %d", len(r.Selector), maxSelectorBytes))
	}
	if r.MaxFailures < 0 {
		err = errors.Join(err, fmt.Errorf("maxFailures: %d is negative", r.MaxFailures))
	}
	r.MaxFailures = max(1, r.MaxFailures)
	return r, err
}

// Request is the rollout's recovery of one node.
func Request(r api.Rollout, node string) api.Request {
	return api.Request{Node: node, GPUs: r.GPUs, Method: r.Method, Reason: r.Reason, Drain: r.Drain, Unattended: true}
}

const (
	// maxRunning keeps the recoveries that each new run must pick up to a small part of its history.
	maxRunning  = 200
	maxFailures = 100
)

// State adds the decisions to the stored state.
type State contract.RolloutState

// Recall is the request to stop that the running recoveries should get. One that waits for a slot or a
// window would otherwise begin long after the rollout was paused, or had halted.
func (s *State) Recall() contract.Recall {
	switch {
	case s.Canceled:
		return contract.RecallAlways
	case s.Paused || s.halted():
		return contract.RecallIfNotBegun
	}
	return contract.NoRecall
}

// Attribute notes who is behind a signal that has just been applied. The action is zero if that is unknown.
func (s *State) Attribute(kind api.ActionKind, action api.Action) {
	switch {
	case kind == api.ActionApprove:
		s.ApprovedBy = cmp.Or(s.ApprovedBy, action)
	case s.Canceled && (kind != api.ActionCancel || s.StoppedBy.Kind == api.ActionCancel): // the first cancel stands
	case kind == api.ActionResume:
		s.StoppedBy = api.Action{}
	default:
		s.StoppedBy = action
	}
}

func (s *State) halted() bool { return s.Failed >= s.Input.MaxFailures }

// BeginByName moves as many of a pool's nodes to Running as fill its slots, and returns their recoveries
// for the caller to start. It serves the runs that began before nodes were chosen by their work.
func (s *State) BeginByName(pool, slots int, rolloutID string) (begun []contract.Owner) {
	p := &s.Pools[pool]
	for _, r := range s.Running {
		if r.Pool == p.Name {
			slots--
		}
	}
	for ; slots > 0 && len(p.Waiting) > 0 && len(s.Running) < maxRunning && s.Recall() == contract.NoRecall; slots-- {
		owner := contract.Owner{Node: p.Waiting[0], WorkflowID: rolloutID + "-" + p.Waiting[0]}
		p.Waiting, s.Running, begun = p.Waiting[1:], append(s.Running, contract.RolloutRecovery{Owner: owner, Pool: p.Name, Approved: s.Approved}), append(begun, owner)
	}
	return begun
}

// Begin moves a batch of a pool's nodes to Running, and returns their recoveries for the caller to start.
func (s *State) Begin(pool int, batch contract.Batch, rolloutID string) (begun []contract.Owner) {
	p := &s.Pools[pool]
	p.Waiting = slices.DeleteFunc(p.Waiting, func(node string) bool { return slices.Contains(batch.Nodes, node) })
	for _, node := range batch.Nodes {
		owner := contract.Owner{Node: node, WorkflowID: rolloutID + "-" + node}
		s.Running = append(s.Running, contract.RolloutRecovery{Owner: owner, Pool: p.Name, Idleness: batch.Idleness, Approved: s.Approved})
		begun = append(begun, owner)
	}
	return begun
}

// Question asks which of a pool's nodes go next. It shares no memory with the state.
func (s *State) Question(pool int) contract.ChoiceInput {
	p := s.Pools[pool]
	running := slices.DeleteFunc(slices.Clone(s.Running), func(r contract.RolloutRecovery) bool { return r.Pool != p.Name })
	return contract.ChoiceInput{Rollout: s.Input, Pool: p.Name, Waiting: slices.Clone(p.Waiting), Running: running, Elsewhere: len(s.Running) - len(running)}
}

// Find returns a node's running recovery, or nil. It is good until the next change of Running.
func (s *State) Find(node string) *contract.RolloutRecovery {
	if i := slices.IndexFunc(s.Running, func(r contract.RolloutRecovery) bool { return r.Owner.Node == node }); i >= 0 {
		return &s.Running[i]
	}
	return nil
}

// End notes how the running recovery of a node ended.
func (s *State) End(node string, o contract.Outcome) {
	ended, canceled := *s.Find(node), o.Phase == api.PhaseCanceled
	s.Running = slices.DeleteFunc(s.Running, func(r contract.RolloutRecovery) bool { return r == ended })
	switch {
	case o.Phase == api.PhaseRecovered, canceled && o.Reset != nil: // a reset that fails its checks ends as Quarantined, also after a cancel
		s.Recovered++
	case canceled && (ended.Recall == contract.RecallIfNotBegun || ended.Recall == contract.RecallAlways):
		p := &s.Pools[slices.IndexFunc(s.Pools, func(p contract.RolloutPool) bool { return p.Name == ended.Pool })]
		p.Waiting = slices.Concat([]string{node}, p.Waiting)
		return
	default:
		if s.Failed++; len(s.Failures) < maxFailures {
			s.Failures = append(s.Failures, api.RolloutNode{Node: node, WorkflowID: ended.Owner.WorkflowID, Message: o.Message})
		}
	}
	if s.Steered {
		s.Finished = append(s.Finished, node)
	}
}

// Done reports whether nothing runs, and nothing more will.
func (s *State) Done() bool {
	return s.Pools != nil && len(s.Running) == 0 && (s.Canceled || s.halted() || s.waiting() == 0)
}

func (s *State) waiting() (count int) {
	for _, p := range s.Pools {
		count += len(p.Waiting)
	}
	return count
}

// Status says how far the rollout is.
func (s *State) Status(workflowID string) api.RolloutStatus {
	status := api.RolloutStatus{
		WorkflowID: workflowID, Selector: s.Input.Selector, Method: s.Input.Method, MaxFailures: s.Input.MaxFailures, StartedAt: s.StartedAt,
		Nodes: s.Recovered + s.Failed + s.waiting() + len(s.Running), Recovered: s.Recovered, Failed: s.Failed, Waiting: s.waiting(),
		Running: []api.RolloutNode{}, Failures: append([]api.RolloutNode{}, s.Failures...), Approved: s.Approved, Actions: s.Actions,
	}
	for _, r := range s.Running {
		status.Running = append(status.Running, api.RolloutNode{Node: r.Owner.Node, WorkflowID: r.Owner.WorkflowID})
	}
	status.Phase, status.Message = s.phase(), fmt.Sprintf("%d of %d nodes recovered", status.Recovered, status.Nodes)
	if s.Failed > 0 {
		nodes := make([]string, s.Failed) // those past the recorded ones are only counted
		for i, failure := range s.Failures {
			nodes[i] = failure.Node
		}
		status.Message += fmt.Sprintf("; %d failed: %s", s.Failed, text.List(nodes, 5))
	}
	if s.Failed > 0 && s.halted() && status.Waiting > 0 {
		status.Message += fmt.Sprintf("; that is the limit, so %d were not begun", status.Waiting)
	}
	switch by := s.StoppedBy; {
	case by.Kind == api.ActionCancel:
		status.Message += request.Attributed("; canceled", by.Intent)
	case by.Kind == api.ActionPause && status.Phase == api.RolloutPaused:
		status.Message += request.Attributed("; paused", by.Intent)
	}
	if gate, waits := s.firstGate(); waits {
		status.ApproveBy = gate.Expires
		status.Message += "; " + ApprovalNeeded(gate, workflowID)
	}
	return status
}

func (s *State) phase() api.RolloutPhase {
	switch done := s.Done(); {
	case s.Pools == nil:
		return api.RolloutSelecting
	case done && s.Canceled:
		return api.RolloutCanceled
	case done && s.waiting() > 0:
		return api.RolloutHalted
	case done && s.Failed > 0:
		return api.RolloutFailed
	case done:
		return api.RolloutCompleted
	case s.Canceled || s.halted():
		return api.RolloutStopping
	case s.Paused:
		return api.RolloutPaused
	}
	if _, waits := s.firstGate(); waits {
		return api.RolloutAwaitingApproval
	}
	return api.RolloutRunning
}
