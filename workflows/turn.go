package workflows

import (
	"errors"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
)

func (r *recovery) awaitTurn(ctx workflow.Context) error {
	r.indexNode(ctx)
	// What can be approved before the queue is, so that a recovery does not sit on a slot meanwhile.
	if first := r.methods()[0]; r.settings.Rule.Approve || r.isGated(first) {
		if !r.settings.Busy {
			if err := r.inspectGPUs(ctx); err != nil { // nobody should be asked to approve what cannot work
				return err
			}
		}
		if err := r.awaitApproval(ctx, first); err != nil {
			return err
		}
	}
	r.enter(ctx, api.PhaseQueued, "Waiting for its turn")
	if err := r.awaitSlot(ctx); err != nil {
		return err
	}
	return r.lockNode(ctx)
}

// lockNode starts the guard. Temporal cancels it however this workflow closes, and it then cleans up.
func (r *recovery) lockNode(ctx workflow.Context) error {
	node := r.job.Owner.Node
	// The cancel signal must not reach the guard, or it would free the node before the recovery has.
	guardCtx := workflow.WithChildOptions(uncancelled(ctx), workflow.ChildWorkflowOptions{
		WorkflowID: names.GuardID(node), ParentClosePolicy: enumspb.PARENT_CLOSE_POLICY_REQUEST_CANCEL,
		WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE, StaticSummary: "Lock and guard of " + node,
	})
	for {
		guard := workflow.ExecuteChildWorkflow(guardCtx, names.GuardWorkflow, marks.Guard{Owner: r.job.Owner, Pool: r.settings.Pool})
		err := guard.GetChildWorkflowExecution().Get(guardCtx, nil)
		if _, held := errors.AsType[*temporal.ChildWorkflowExecutionAlreadyStartedError](err); !held {
			return err
		}
		if err := r.do(ctx, onCluster("Wait for the lock on "+node, 0), cluster.AwaitLock, node, nil); err != nil {
			return err
		}
	}
}
