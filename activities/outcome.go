package activities

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// queryTimeout outlasts Temporal's wait for a worker that has just died.
const queryTimeout = 15 * time.Second

// AwaitOutcome says how a recovery ended, once it has and its guard has cleaned up.
func (c *Cluster) AwaitOutcome(ctx context.Context, owner contract.Owner) (contract.Outcome, error) {
	if err := c.awaitRecoveryAndGuard(ctx, owner); err != nil {
		return contract.Outcome{}, err
	}
	var status api.Status
	kind, err := temporalx.StatusFromError(c.Temporal.GetWorkflow(ctx, owner.WorkflowID, owner.Run).Get(ctx, &status), &status)
	if _, noResult := errors.AsType[*temporal.WorkflowExecutionError](err); noResult || err != nil && temporalx.IgnoreNotFound(err) == nil {
		status, err = c.lastKnownStatus(ctx, owner)
	}
	outcome := outcomeOf(status, kind)
	if err == nil && outcome.Phase == api.PhaseCanceled {
		outcome.Withdrawn, err = c.wasWithdrawn(ctx, owner)
	}
	if err == nil && status.Phase == api.PhaseResetting && len(status.Attempts) == 0 {
		outcome.Reset, err = c.unlessUntaken(ctx, owner, outcome.Reset)
	}
	return outcome, err
}

// unlessUntaken drops a reset whose order the agent never took. Its guard has then put the fence back, with the earlier faults.
// The guard's result goes first, since a fault that is heard of late makes such a fence too. An earlier release's guard has none.
func (c *Cluster) unlessUntaken(ctx context.Context, owner contract.Owner, reset *contract.ResetSpan) (*contract.ResetSpan, error) {
	if proven, err := c.hasGuardProvenReset(ctx, owner); proven || err != nil {
		return reset, err
	}
	node, err := c.Kube.View(owner.Node).LiveNode(ctx)
	if node == nil {
		return reset, err
	}
	if fence := marks.ReadFence(node); fence != nil && len(triage.Unanswered(fence.Causes, triage.ResetCover("", *reset), nil)) < len(fence.Causes) {
		reset = nil
	}
	return reset, nil
}

func (c *Cluster) hasGuardProvenReset(ctx context.Context, owner contract.Owner) (bool, error) {
	guard, err := c.completedGuardOf(ctx, owner)
	if guard == "" {
		return false, temporalx.IgnoreNotFound(err)
	}
	var proven contract.Cover
	err = c.Temporal.GetWorkflow(ctx, contract.GuardID(owner.Node), guard).Get(ctx, &proven)
	return proven.Run == owner.Run, temporalx.IgnoreNotFound(err)
}

// completedGuardOf returns the run of a recovery's own guard or, if that was terminated too, of the node's latest, which may be the sweeper's.
func (c *Cluster) completedGuardOf(ctx context.Context, owner contract.Owner) (string, error) {
	id, own := contract.GuardID(owner.Node), ""
	for events := c.Temporal.GetWorkflowHistory(ctx, owner.WorkflowID, owner.Run, false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); own == "" && events.HasNext(); {
		event, err := events.Next()
		if err != nil {
			return "", err
		}
		if child := event.GetChildWorkflowExecutionStartedEventAttributes().GetWorkflowExecution(); child.GetWorkflowId() == id {
			own = child.GetRunId()
		}
	}
	for _, run := range []string{own, ""} {
		guard, err := temporalx.Describe(ctx, c.Temporal, id, run)
		if err != nil || guard.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED {
			return guard.GetExecution().GetRunId(), err
		}
	}
	return "", nil
}

func (c *Cluster) wasWithdrawn(ctx context.Context, owner contract.Owner) (bool, error) {
	info, err := temporalx.Describe(ctx, c.Temporal, owner.WorkflowID, owner.Run)
	return info.GetMemo().GetFields()[contract.MemoWithdrawn] != nil, temporalx.IgnoreNotFound(err)
}

func (c *Cluster) awaitRecoveryAndGuard(ctx context.Context, owner contract.Owner) error {
	if _, err := c.awaitClose(ctx, owner.WorkflowID, owner.Run); err != nil {
		return err
	}
	guard, parent, err := c.openGuard(ctx, owner.Node)
	if parent.GetRunId() == owner.Run {
		_, err = c.awaitClose(ctx, guard.GetWorkflowId(), guard.GetRunId())
	}
	return err
}

// lastKnownStatus queries a recovery that closed without a result. Its end time is when its guard released the node.
func (c *Cluster) lastKnownStatus(ctx context.Context, owner contract.Owner) (api.Status, error) {
	status, err := c.queryStatus(ctx, owner)
	if err != nil {
		activity.GetLogger(ctx).Warn("What a recovery had done before it was cut off is not known", "recovery", owner.WorkflowID, "error", err)
	}
	guard, err := c.latestGuard(ctx, owner.Node)
	if status.EndedAt = c.Clock.Now().UTC(); guard.GetParentExecution().GetRunId() == owner.Run && guard.GetCloseTime() != nil {
		status.EndedAt = guard.GetCloseTime().AsTime()
	}
	return status, err
}

func (c *Cluster) queryStatus(ctx context.Context, owner contract.Owner) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return temporalx.Status(ctx, c.Temporal, owner.WorkflowID, owner.Run)
}

// outcomeOf reads a recovery's last status. One that was terminated or timed out has no final phase, and may have been in a reset.
func outcomeOf(status api.Status, kind string) contract.Outcome {
	o := contract.Outcome{Phase: status.Phase, Kind: kind, Message: text.Line(status.Message, 400), EndedAt: status.EndedAt}
	attempts := status.Attempts
	if status.Phase == api.PhaseResetting {
		attempts = append(slices.Clone(attempts), api.Attempt{StartedAt: status.PhaseSince})
	}
	if !status.Phase.Final() {
		o.Phase, o.Message = api.PhaseFailed, "its workflow was terminated, or timed out"
	}
	if n := len(attempts); n > 0 {
		o.Reset = &contract.ResetSpan{GPUs: status.Affected, From: attempts[0].StartedAt, Until: cmp.Or(attempts[n-1].EndedAt, status.EndedAt)}
	}
	return o
}
