package workflows

import (
	"errors"
	"fmt"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/activities"
	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/event"
	"github.com/gpu-recovery/gpu-recovery/internal/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/pool"
	"github.com/gpu-recovery/gpu-recovery/internal/words"
)

// A queued recovery asks again, ever more rarely, in case someone terminated the pool's workflow.
const firstRejoin, lastRejoin = time.Minute, 12 * time.Hour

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

func (r *recovery) isGated(method api.Method) bool {
	return slices.Contains(r.settings.Approval.Methods, method)
}

// approveRung gates a method that was not known to be next when the recovery began.
func (r *recovery) approveRung(ctx workflow.Context, method api.Method) error {
	if !r.isGated(method) || method == r.methods()[0] {
		return nil
	}
	r.approved = false // an earlier approval was for something else
	return r.awaitApproval(ctx, method)
}

func (r *recovery) awaitApproval(ctx workflow.Context, method api.Method) error {
	expiry, node := r.settings.Approval.ExpiryInForce(), r.status.Node
	gate := api.Blocker{
		Kind: api.BlockerApproval, Name: string(method),
		Reason: "needs an operator's approval by " + workflow.Now(ctx).Add(expiry).UTC().Format(time.RFC3339),
		Hint:   fmt.Sprintf("gpu-recovery approve %s, or gpu-recovery cancel %s", node, node),
	}
	r.enter(ctx, api.PhaseAwaitingApproval, r.settings.Rule.Message)
	r.show(ctx, blocker.Of(gate))
	defer r.finish(ctx)
	r.announce(ctx, event.AwaitingApproval, kube.Event{
		Key: "approve " + string(method), Reason: "GPURecoveryAwaitingApproval", Warning: true,
		Message: fmt.Sprintf("Method %s on %s %s: %s. %s %s", method, words.List(r.status.GPUs, 4), gate.Reason, gate.Hint, r.status.Reason, r.settings.Rule.Message),
	})
	approved, err := awaitFor(ctx, expiry, "Approval expires", func() bool { return r.approved })
	if err == nil && !approved {
		return fail(names.ErrApprovalExpired, "method %s was not approved within %s", method, words.Duration(expiry))
	}
	return err
}

func (r *recovery) ticket() pool.Ticket {
	fault := r.settings.Rule.Name != ""
	unattended := fault || r.request.Unattended
	return pool.Ticket{
		WorkflowID: r.job.Owner.WorkflowID, Run: r.job.Owner.Run, Node: r.job.Owner.Node,
		Fault: fault, Unattended: unattended, Windowed: unattended && !r.settings.Rule.IgnoreWindows,
	}
}

// awaitSlot needs no undoing: the guard returns the slot, and failing that the pool takes it back.
func (r *recovery) awaitSlot(ctx workflow.Context) error {
	defer r.finish(ctx)
	var answer pool.Answer
	var hopeless error
	answered := func() bool { return answer.Granted || answer.Refusal != "" || hopeless != nil }
	heldByPool := func() bool { return answer.Blocker != nil && answer.Blocker.Kind == api.BlockerPool }
	// A wrong GPU or a missing agent should not come to light only after a long queue. While
	// another recovery has the node, the agent may rightly refuse, or be away in a reboot.
	earlyCtx, cancel := workflow.WithCancel(ctx)
	defer cancel()
	workflow.Go(earlyCtx, func(ctx workflow.Context) {
		if r.resets() && workflow.Await(ctx, heldByPool) == nil {
			if err := r.tryInspection(ctx); heldByPool() && ctx.Err() == nil {
				hopeless = err
			}
		}
	})
	onSignal(ctx, names.SignalSlot, "Sent by the recovery's pool.", func(ctx workflow.Context, news pool.Answer) {
		if answered() {
			return
		}
		if answer = news; news.Blocker != nil {
			r.show(ctx, blocker.Of(*news.Blocker))
		}
	})
	join := activities.JoinInput{Pool: r.settings.Pool, Ticket: r.ticket()}
	r.show(ctx, blocker.Of(api.Blocker{
		Kind: api.BlockerPool, Name: join.Pool, Reason: "has not answered yet", Hint: "If that lasts, see the workflow " + names.PoolID(join.Pool) + ".",
	}))
	for pause := firstRejoin; !answered(); pause = min(2*pause, lastRejoin) {
		if err := r.join(ctx, join); err != nil {
			return err
		}
		if _, err := awaitFor(ctx, pause, "Ask the pool again", answered); err != nil {
			return err
		}
	}
	if answer.Refusal != "" {
		return fail(names.ErrRefused, "%s", answer.Refusal)
	}
	return hopeless
}

// join leaves the pool's blocker in the status.
func (r *recovery) join(ctx workflow.Context, input activities.JoinInput) error {
	options := onCluster("Ask pool "+input.Pool+" for a slot", 0)
	if tryInTask(ctx, options.Summary, cluster.JoinPool, input, nil) {
		return nil
	}
	return r.start(ctx, options, cluster.JoinPool, input).Get(ctx, nil)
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

// awaitFor waits for a condition, at most for a time, and leaves no timer running.
func awaitFor(ctx workflow.Context, limit time.Duration, summary string, condition func() bool) (bool, error) {
	ctx, cancel := workflow.WithCancel(ctx)
	defer cancel()
	return workflow.AwaitWithOptions(ctx, workflow.AwaitOptions{Timeout: limit, TimerOptions: workflow.TimerOptions{Summary: summary}}, condition)
}
