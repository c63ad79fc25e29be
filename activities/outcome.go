package activities

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/outcome"
	"github.com/gpu-recovery/gpu-recovery/internal/runs"
)

// queryPatience outlasts Temporal's wait for a worker that has just died.
const queryPatience = 15 * time.Second

// AwaitOutcome says how a recovery ended, once it has and its guard has cleaned up.
func (c *Cluster) AwaitOutcome(ctx context.Context, owner marks.Owner) (outcome.Outcome, error) {
	if err := c.awaitCleanEnd(ctx, owner); err != nil {
		return outcome.Outcome{}, err
	}
	var status api.Status
	kind, err := outcome.Unpack(c.Temporal.GetWorkflow(ctx, owner.WorkflowID, owner.Run).Get(ctx, &status), &status)
	if _, cutOff := errors.AsType[*temporal.WorkflowExecutionError](err); cutOff || err != nil && runs.UnlessUnknown(err) == nil {
		status, err = c.lastWords(ctx, owner)
	}
	return outcome.Of(status, kind), err
}

func (c *Cluster) awaitCleanEnd(ctx context.Context, owner marks.Owner) error {
	if _, err := c.awaitClose(ctx, owner.WorkflowID, owner.Run); err != nil {
		return err
	}
	guard, parent, err := c.openGuard(ctx, owner.Node)
	if parent.GetRunId() == owner.Run {
		_, err = c.awaitClose(ctx, guard.GetWorkflowId(), guard.GetRunId())
	}
	return err
}

// lastWords is the status of a recovery that left none. It ends when its guard let go of the node.
func (c *Cluster) lastWords(ctx context.Context, owner marks.Owner) (api.Status, error) {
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

func (c *Cluster) queryStatus(ctx context.Context, owner marks.Owner) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, queryPatience)
	defer cancel()
	return runs.Status(ctx, c.Temporal, owner.WorkflowID, owner.Run)
}
