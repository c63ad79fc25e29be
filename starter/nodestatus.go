package starter

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

const (
	// statePickUp is short, since the recovery can be shown without a worker.
	statePickUp = 3 * time.Second
	// shortLag is how long the first recovery of a node may take to be listed. Most nodes have none to wait for.
	shortLag = 400 * time.Millisecond
)

// showNode prints a node's present state, and then its latest recovery.
func (r remote) showNode(cmd *cobra.Command, name string) error {
	ctx := cmd.Context()
	var node api.NodeStatus
	var absent bool
	read := make(chan struct{})
	go func() {
		defer close(read)
		node, absent = r.nodeState(ctx, name)
	}()
	acted := make(chan api.Action, 1)
	go func() { acted <- r.lastAction(cmd, name) }()
	latest, err := r.latest(ctx, name)
	status := api.Status{Node: name, GPUs: []string{}, Blockers: []api.Blocker{}}
	found := latest.WorkflowExecutionInfo != nil
	if found {
		status = r.status(ctx, latest)
	}
	<-read
	last := <-acted
	switch {
	case !found && node.State == api.StateUnknown && err != nil:
		return err
	case !found && absent:
		return r.unknownName(ctx, name)
	case !found && node.State == api.StateUnknown:
		err := fmt.Errorf("no recovery has the workflow ID or the node %q, and that node's state is not known: %s", name, node.Reason)
		if r.workers.gone.Load() {
			_ = emit(cmd, noWorkerAnswer{true, err.Error()}, "") // the error matters more
		}
		return err
	case !found:
		status.Reason, status.Pool, status.GPUs = node.Reason, node.Pool, append(status.GPUs, node.GPUs...)
		status.Message = "Temporal has no recovery of this node"
	case latest.open() && status.Phase.Final() && node.State != api.StateUnknown: // it may have ended after the Node was read
		node, _ = r.nodeState(ctx, name)
	}
	if err != nil {
		status.Message = "Its recoveries are not known: " + err.Error()
	}
	status.NoWorker = r.workers.gone.Load()
	report := api.NodeReport{State: node.State, StateSince: node.Since, StateReason: node.Reason, StateBlockers: node.Blockers, LastAction: last, Status: status}
	return emit(cmd, report, nodeText(node, last, status, time.Now()))
}

// lastAction asks the node's recorder. It returns the zero action if there is none, or no answer.
func (r remote) lastAction(cmd *cobra.Command, node string) api.Action {
	var recorder contract.Recorder
	err := r.query(cmd.Context(), contract.RecorderID(node), "", contract.QueryRecordState, &recorder)
	if temporalx.IgnoreNotFound(err) != nil && !errors.Is(err, errNoWorker) { // the state says that
		cmd.PrintErrf("Warning: the node's last action is not known: %s\n", sanitize(err.Error()))
	}
	return recorder.LastAction
}

// nodeState never fails: a state that cannot be read is unknown, with the reason.
func (r remote) nodeState(ctx context.Context, name string) (_ api.NodeStatus, absent bool) {
	fleet, err := r.askFleet(ctx, api.FleetQuery{Node: name}, statePickUp, queryTimeout)
	switch {
	case err != nil:
		return api.NodeStatus{Node: name, State: api.StateUnknown, Reason: err.Error()}, false
	case len(fleet.Nodes) == 0:
		return api.NodeStatus{Node: name, State: api.StateUnknown, Reason: "no managed Node has this name"}, true
	}
	return fleet.Nodes[0], false
}

// latest returns the recovery that has the node, or else the newest, or the zero execution.
func (r remote) latest(ctx context.Context, node string) (execution, error) {
	if holder, err := r.holder(ctx, node); err != nil || holder.WorkflowExecutionInfo != nil {
		return holder, err
	}
	for began := time.Now(); ; {
		found, err := r.list(ctx, filter{node: node, limit: 1})
		if len(found) > 0 {
			return found[0], nil
		}
		if err != nil || time.Since(began) > shortLag {
			return execution{}, err
		}
		if err := await.Sleep(ctx, shortLag/2); err != nil {
			return execution{}, err
		}
	}
}

func nodeText(node api.NodeStatus, last api.Action, latest api.Status, now time.Time) string {
	state, since, hint, acted := stateText(node), "", "", ""
	if last.Kind != "" {
		acted = actionText(last)
	}
	if !node.Since.IsZero() {
		since = fmt.Sprintf("%s (%s ago)", node.Since.UTC().Format(time.RFC3339), age(node.Since, now))
	}
	switch {
	case node.State == api.StateUnknown:
		state = "not known"
	case node.Soft:
		hint = "Its pool is past its breaker, so the scheduler only prefers other nodes"
	case node.State == api.StateQuarantined, node.State == api.StateHandedOver && !node.Deleted:
		hint = "After the repair: gpu-recovery release " + node.Node
	}
	text := fields("State", state, "Node", node.Node, "Pool", node.Pool, "GPUs", strings.Join(node.GPUs, ", "), "Since", since, "Why", node.Reason,
		"Last action", acted, "Note", hint)
	if len(node.Blockers) > 0 {
		text += "Blocked by:\n" + blockersText(node.Blockers)
	}
	if latest.WorkflowID == "" {
		return text + "\n" + sanitize(latest.Message) + ".\n"
	}
	title := "Its recovery"
	if latest.Phase.Final() {
		title = fmt.Sprintf("Its latest recovery ended %s ago", age(latest.EndedAt, now))
	}
	if outcome := overtaken(node.State, latest.Phase); outcome != "" {
		title, latest.Phase, latest.Message = title+", "+outcome, "", ""
	}
	latest.Node, latest.Message = "", advised(latest.Message, node)
	return text + "\n" + title + ":\n" + statusText(latest, now)
}

// releaseAdvice is how a recovery's last message suggests release.
var releaseAdvice = regexp.MustCompile(`(\. After the repair|; to lift it): gpu-recovery release \S+`)

// advised keeps that advice only for a node that is known to have something to release.
func advised(message string, node api.NodeStatus) string {
	if node.State == api.StateQuarantined || node.State == api.StateHandedOver && !node.Deleted {
		return message
	}
	return releaseAdvice.ReplaceAllString(message, "")
}

// overtaken words an outcome that no longer holds, so that nobody takes it for the node's state.
func overtaken(state api.NodeState, phase api.Phase) string {
	switch {
	case phase == api.PhaseRecovered && state != api.StateInService && state != api.StateUnknown:
		return "with a reset that passed its checks at the time"
	case phase == api.PhaseQuarantined && (state == api.StateInService || state == api.StateSuspect):
		return "and the node has been released or replaced since"
	}
	return ""
}
