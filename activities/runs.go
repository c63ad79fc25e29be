package activities

import (
	"context"
	"errors"
	"fmt"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/internal/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/connect"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/pool"
)

// AwaitLock returns once the guard that holds the node has closed.
func (c *Cluster) AwaitLock(ctx context.Context, node string) error {
	guard, parent, err := c.openGuard(ctx, node)
	if guard == nil {
		return err
	}
	holder := guard.GetWorkflowId()
	if parent != nil {
		holder = parent.GetWorkflowId()
	}
	return c.awaitBusyNode(ctx, node, holder, guard)
}

// AwaitOwner returns once the run that has marked a node is closed, or unknown.
func (c *Cluster) AwaitOwner(ctx context.Context, owner marks.Owner) error {
	if owner.WorkflowID == "" {
		return nil
	}
	return c.awaitBusyNode(ctx, owner.Node, owner.WorkflowID, &commonpb.WorkflowExecution{WorkflowId: owner.WorkflowID, RunId: owner.Run})
}

func (c *Cluster) awaitBusyNode(ctx context.Context, node, holder string, run *commonpb.WorkflowExecution) error {
	report, stop := c.reporter(ctx)
	defer stop()
	report(blocker.Of(pool.NodeBusy(node, holder)))
	_, err := c.awaitClose(ctx, run.GetWorkflowId(), run.GetRunId())
	return err
}

// openGuard returns a node's running guard and the recovery that started it, or nil.
func (c *Cluster) openGuard(ctx context.Context, node string) (guard, parent *commonpb.WorkflowExecution, err error) {
	info, err := connect.Describe(ctx, c.Temporal, names.GuardID(node), "")
	if info.GetStatus() != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return nil, nil, unlessUnknown(err)
	}
	return info.GetExecution(), info.GetParentExecution(), nil
}

// awaitClose long-polls for a run's last event, which is nil if Temporal does not know the run.
func (c *Cluster) awaitClose(ctx context.Context, workflowID, run string) (*historypb.HistoryEvent, error) {
	events := c.Temporal.GetWorkflowHistory(ctx, workflowID, run, true, enumspb.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT)
	if !events.HasNext() {
		return nil, fmt.Errorf("workflow %s gave no closing event", workflowID)
	}
	last, err := events.Next()
	return last, unlessUnknown(err)
}

// IsOpen reports whether a run is still running. One that Temporal does not know is not.
func IsOpen(ctx context.Context, temporal client.Client, workflowID, run string) (bool, error) {
	info, err := connect.Describe(ctx, temporal, workflowID, run)
	return info != nil && info.GetCloseTime() == nil, unlessUnknown(err)
}

// IsOwnerOpen is IsOpen for the run that has marked a node. A bare taint names no workflow, so its run is unknown.
func IsOwnerOpen(ctx context.Context, temporal client.Client, owner marks.Owner) (bool, error) {
	if owner.WorkflowID == "" {
		return false, nil
	}
	return IsOpen(ctx, temporal, owner.WorkflowID, owner.Run)
}

// unlessUnknown drops the errors that say that there is no such run. An ID that is not a UUID is one.
func unlessUnknown(err error) error {
	_, missing := errors.AsType[*serviceerror.NotFound](err)
	_, malformed := errors.AsType[*serviceerror.InvalidArgument](err)
	if missing || malformed {
		return nil
	}
	return err
}
