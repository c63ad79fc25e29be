package recovery

import (
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// StartChild starts a recovery that outlives this run, and any cancel of it.
func StartChild(ctx workflow.Context, id string, r api.Request) workflow.ChildWorkflowFuture {
	return startChild(ctx, id, r, map[string]any{})
}

// StartRetry is StartChild after a failure over the same fault, which the pool's breaker must not count twice.
func StartRetry(ctx workflow.Context, id string, r api.Request) workflow.ChildWorkflowFuture {
	return startChild(ctx, id, r, map[string]any{contract.MemoRetry: true})
}

// StartPart is StartChild for a rollout.
func StartPart(ctx workflow.Context, id string, r api.Request, part contract.RolloutPart) workflow.ChildWorkflowFuture {
	return startChild(ctx, id, r, map[string]any{contract.MemoRollout: part})
}

// StartShadow is StartChild for a rule in shadow mode.
func StartShadow(ctx workflow.Context, id string, in contract.ShadowInput) workflow.ChildWorkflowFuture {
	summary := summaryOf(id, in.Request)
	summary.Rule, summary.Shadow = in.Rule, &api.Shadow{}
	ctx = asChild(ctx, id, "Shadow: "+request.Summary(in.Request), map[string]any{contract.MemoSummary: summary})
	return workflow.ExecuteChildWorkflow(ctx, api.ShadowWorkflow, in)
}

func startChild(ctx workflow.Context, id string, r api.Request, memo map[string]any) workflow.ChildWorkflowFuture {
	memo[contract.MemoSummary] = summaryOf(id, r)
	return workflow.ExecuteChildWorkflow(asChild(ctx, id, request.Summary(r), memo), api.RecoveryWorkflow, r)
}

// summaryOf lets a child be found by node before a worker has picked it up.
func summaryOf(id string, r api.Request) api.Status {
	return api.Status{WorkflowID: id, Node: r.Node, GPUs: r.GPUs, Method: r.Method, Reason: r.Reason}
}

func asChild(ctx workflow.Context, id, summary string, memo map[string]any) workflow.Context {
	return workflow.WithChildOptions(step.Uncancelled(ctx), workflow.ChildWorkflowOptions{
		WorkflowID: id, ParentClosePolicy: enumspb.PARENT_CLOSE_POLICY_ABANDON, StaticSummary: summary, Memo: memo,
	})
}

// AwaitStart returns the ID of the child's run.
func AwaitStart(ctx workflow.Context, child workflow.ChildWorkflowFuture) (run string, err error) {
	var execution workflow.Execution
	err = child.GetChildWorkflowExecution().Get(ctx, &execution)
	return execution.RunID, err
}

// OnOutcome calls ended once a recovery has. The child is nil unless this very run started it.
// Only then does an activity do the waiting, with that heartbeat timeout, which is also how long a dead worker holds it up.
func OnOutcome(ctx workflow.Context, owner contract.Owner, child workflow.Future, heartbeat time.Duration, ended func(contract.Outcome)) {
	workflow.Go(ctx, func(ctx workflow.Context) {
		options := step.OnCluster("Outcome of "+owner.WorkflowID, 0)
		if child != nil {
			_ = child.Get(ctx, nil) // a wait that costs no heartbeats; the activity then reads the result
		} else {
			options.HeartbeatTimeout = heartbeat
		}
		var o contract.Outcome
		if step.Start(ctx, options, step.Cluster.AwaitOutcome, owner).Get(ctx, &o) == nil {
			ended(o)
		}
	})
}
