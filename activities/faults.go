package activities

import (
	"context"
	"fmt"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/triggers"
)

// listTimeout bounds how long a fault waits for Temporal's lists, which can fail while all else works.
const listTimeout = 10 * time.Second

// ViewFaults reads what is needed to decide on a node's faults. Every error is retried, since the faults wait for it.
func (c *Cluster) ViewFaults(ctx context.Context, in contract.ViewInput) (contract.FaultView, error) {
	var view contract.FaultView
	watch, err := c.view(ctx, in.Node)
	if err != nil {
		return view, err
	}
	defer watch.Close()
	if managed, err := c.Kube.FindNode(ctx, in.Node); managed == nil {
		return view, err
	}
	// The cache may not have the quarantine that a recovery has just imposed.
	node, err := watch.LiveNode(ctx)
	if node == nil {
		return view, err
	}
	p := c.Policy.Current()
	view.NodeUID, view.OptedOut, view.Quarantine = node.UID, triggers.IsOptedOut(node), marks.ReadQuarantine(node)
	published := watch.Cached().Slices
	view.Standing = triggers.Standing(p, node, triggers.Tainted(p, published)[in.Node])
	view.Unknown, view.Unpublished = triggers.Unknown(node), len(published) == 0
	view.Unmatched = triggers.Unmatched(p, node)
	if record := marks.Read(node); record != nil {
		view.ResetSent = record.Reset != nil
	}
	if view.Fence = marks.ReadFence(node); view.Fence != nil && in.Inherit {
		in.Since = view.Fence.Since
		for _, cause := range view.Fence.Causes {
			in.Triggers = append(in.Triggers, cause.Fault.Trigger)
		}
	}
	triage.MatchView(&view, p, p.PoolOf(node.Labels).Name, in.Triggers)
	if !in.Since.IsZero() {
		view.Recoveries = c.recoveriesFor(ctx, in, view.Rules)
	}

	guard, err := c.latestGuard(ctx, in.Node)
	if parent := guard.GetParentExecution(); parent != nil {
		view.Holder = contract.Owner{Node: in.Node, WorkflowID: parent.GetWorkflowId(), Run: parent.GetRunId()}
	}
	return view, err
}

// recoveriesFor finds what the node's lock does not show: recoveries that still wait, and earlier ones.
func (c *Cluster) recoveriesFor(ctx context.Context, in contract.ViewInput, rules []contract.FaultRule) (recoveries []contract.OpenRecovery) {
	var lag time.Duration
	for _, rule := range rules {
		lag = max(lag, rule.Lag)
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	listed, err := temporalx.RecoveriesOf(ctx, c.Temporal, in.Node, in.Since.Add(-lag))
	if err != nil {
		activity.GetLogger(ctx).Warn("A fault does not wait for the node's queued recoveries", "node", in.Node, "error", err)
	}
	for _, found := range listed {
		recovery := contract.OpenRecovery{Owner: found.Owner}
		if rule, ok := c.Policy.Current().Rule(contract.RuleOfRecovery(in.Node, found.WorkflowID)); ok {
			recovery.Answers = &contract.Cover{GPUs: found.GPUs, Weight: triage.WeightOf(rule)}
		}
		recoveries = append(recoveries, recovery)
	}
	return recoveries
}

// StandDown cancels a rule's recovery if another has reset any of its GPUs since it began.
// The node's fault workflow is told first, and starts a new one for whatever is left. If that has lost the order, the recovery goes on.
func (c *Cluster) StandDown(ctx context.Context, in contract.StandDownInput) (bool, error) {
	self := in.Owner
	listed, err := temporalx.RecoveriesOf(ctx, c.Temporal, self.Node, in.Since)
	if err != nil {
		return false, err
	}
	look, first := contract.Look{Withdrawn: self.Run}, ""
	for _, other := range listed {
		if other.Run == self.Run {
			continue
		}
		reset, err := c.finishedReset(ctx, other.Owner)
		if err != nil {
			return false, err
		}
		if reset.Until.After(in.Since) && triage.Reaches(reset.GPUs, in.GPUs) {
			look.Covers, first = append(look.Covers, triage.ResetCover(other.Run, reset)), other.WorkflowID
		}
	}
	if first == "" {
		return false, nil
	}
	if !triage.ReachAll(look.Covers, in.GPUs) {
		if held, err := c.holdsOrder(ctx, self); !held {
			return false, err
		}
	}
	if err := temporalx.SignalFaults(ctx, c.Temporal, self.Node, contract.SignalLook, look); err != nil {
		return false, err
	}
	c.announceAsync(ctx, self, "", "GPURecoveryNotNeeded", fmt.Sprintf("Workflow %s is canceled, since %s reset the GPU while it waited", self.WorkflowID, first))
	return true, c.Temporal.CancelWorkflow(ctx, self.WorkflowID, self.Run)
}

// holdsOrder reports whether the node's fault workflow is open, and has the faults that a recovery was started for.
func (c *Cluster) holdsOrder(ctx context.Context, recovery contract.Owner) (bool, error) {
	state, err := c.faultState(ctx, recovery.Node)
	return slices.ContainsFunc(state.Open, func(r contract.OpenRecovery) bool { return r.Owner.Run == recovery.Run && r.Order != nil }), err
}

// faultState is empty unless the node's fault workflow is open.
func (c *Cluster) faultState(ctx context.Context, node string) (state triage.State, _ error) {
	answer, err := c.Temporal.QueryWorkflowWithOptions(ctx, &client.QueryWorkflowWithOptionsRequest{
		WorkflowID: contract.FaultsID(node), QueryType: contract.QueryFaultState, QueryRejectCondition: enumspb.QUERY_REJECT_CONDITION_NOT_OPEN,
	})
	if err != nil || answer.QueryRejected != nil {
		return state, temporalx.IgnoreNotFound(err)
	}
	err = answer.QueryResult.Get(&state)
	return state, err
}

// finishedReset is zero for a recovery that is open, or made no reset.
func (c *Cluster) finishedReset(ctx context.Context, owner contract.Owner) (contract.ResetSpan, error) {
	if open, err := temporalx.IsOwnerOpen(ctx, c.Temporal, owner); open || err != nil {
		return contract.ResetSpan{}, err
	}
	outcome, err := c.AwaitOutcome(ctx, owner)
	if outcome.Reset == nil {
		return contract.ResetSpan{}, err
	}
	return *outcome.Reset, err
}

// ListResets says which faults the resets in the agent's journal have dealt with.
func (n *Node) ListResets(context.Context) ([]contract.Cover, error) {
	var covers []contract.Cover
	for _, past := range n.Machine.PastResets() {
		covers = append(covers, triage.ResetCover(past.Run, past.ResetSpan))
	}
	return covers, nil
}
