package workflows

import (
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/outcome"
	"github.com/gpu-recovery/gpu-recovery/internal/request"
)

// startRecovery starts a recovery that outlives this run, and any cancel of it.
func startRecovery(ctx workflow.Context, id string, r api.Request) workflow.ChildWorkflowFuture {
	// The memo lets the recovery be found by node before a worker has picked it up.
	summary := api.Status{WorkflowID: id, Node: r.Node, GPUs: r.GPUs, Method: r.Method, Reason: r.Reason}
	ctx = workflow.WithChildOptions(uncancelled(ctx), workflow.ChildWorkflowOptions{
		WorkflowID: id, ParentClosePolicy: enumspb.PARENT_CLOSE_POLICY_ABANDON,
		StaticSummary: request.Summary(r), Memo: map[string]any{names.MemoSummary: summary},
	})
	return workflow.ExecuteChildWorkflow(ctx, api.RecoveryWorkflow, r)
}

func awaitStart(ctx workflow.Context, child workflow.ChildWorkflowFuture) (run string, err error) {
	var execution workflow.Execution
	err = child.GetChildWorkflowExecution().Get(ctx, &execution)
	return execution.RunID, err
}

// onOutcome calls ended once a recovery has. The child is nil unless this very run started it.
func onOutcome(ctx workflow.Context, owner marks.Owner, child workflow.Future, heartbeat time.Duration, ended func(outcome.Outcome)) {
	workflow.Go(ctx, func(ctx workflow.Context) {
		if child != nil {
			_ = child.Get(ctx, nil) // a wait that costs no heartbeats; the activity then reads the result
		}
		var o outcome.Outcome
		options := onCluster("Outcome of "+owner.WorkflowID, 0)
		options.HeartbeatTimeout = heartbeat
		if execute(ctx, options, cluster.AwaitOutcome, owner).Get(ctx, &o) == nil {
			ended(o)
		}
	})
}
