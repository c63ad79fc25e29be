package recovery

import (
	"errors"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// A queued recovery asks again, ever more rarely, in case its pool's workflow was lost with no worker to see it.
const firstRejoin, lastRejoin = time.Minute, 12 * time.Hour

// movePause keeps a recovery from racing between two pools while the workers have different policies.
const movePause = 2 * time.Second

func (r *recovery) awaitTurn(ctx workflow.Context) error {
	r.index(ctx,
		temporal.NewSearchAttributeKeyKeyword(api.SearchNode).ValueSet(r.owner.Node),
		temporal.NewSearchAttributeKeyKeyword(api.SearchPool).ValueSet(r.settings.Pool))
	first := r.methods()[0]
	gated := (r.settings.Rule.Approve || r.needsApproval(first)) && !r.approvedAll
	// Nobody should be asked to approve what cannot work, and no gang should be evicted for it.
	if (gated || r.together().ID != "") && !r.settings.Busy {
		if err := r.inspectGPUs(ctx); err != nil {
			return err
		}
	}
	// The approval comes before the queue, so that a recovery does not hold a slot while it waits for a person.
	if gated {
		if err := r.passFirstGate(ctx, first); err != nil {
			return err
		}
	}
	r.enter(ctx, api.PhaseQueued, "Waiting for its turn")
	if err := r.awaitSlot(ctx); err != nil {
		return err
	}
	r.inspectAhead(ctx)
	return r.lockNode(ctx)
}

func (r *recovery) ticket() contract.Ticket {
	fault := r.settings.Rule.Name != ""
	unattended := fault || r.request.Unattended
	return contract.Ticket{
		WorkflowID: r.owner.WorkflowID, Run: r.owner.Run, Node: r.owner.Node,
		Fault: fault, Unattended: unattended, Windowed: unattended && !r.settings.Rule.IgnoreWindows, Together: r.together(),
	}
}

// queuePlace is where a recovery stands with its pool.
type queuePlace struct {
	ticket contract.Ticket
	answer contract.PoolAnswer
	// cannotWork is what the agent has said against the request meanwhile.
	cannotWork error
	// rejoin is set when the pool has told it to ask again, and moves counts the times that it named another pool.
	rejoin bool
	moves  int
}

func (q *queuePlace) answered() bool {
	return q.answer.Granted || q.answer.Refusal != "" || q.cannotWork != nil
}

func (q *queuePlace) heldByPool() bool {
	return q.answer.Blocker != nil && q.answer.Blocker.Kind == api.BlockerPool
}

// awaitSlot needs no undoing: the guard returns the slot, and failing that the pool takes it back.
func (r *recovery) awaitSlot(ctx workflow.Context) error {
	defer r.endSteps(ctx)
	q := &queuePlace{ticket: r.ticket()}
	q.ticket.Retry = workflow.GetInfo(ctx).Memo.GetFields()[contract.MemoRetry] != nil
	// A wrong GPU or a missing agent should not come to light only after a long queue. While
	// another recovery has the node, the agent may rightly refuse, or be away in a reboot.
	earlyCtx, cancel := workflow.WithCancel(ctx)
	defer cancel()
	workflow.Go(earlyCtx, func(ctx workflow.Context) {
		if !r.ruleOnlyQuarantines() && workflow.Await(ctx, q.heldByPool) == nil {
			options, input := step.AskAgent(r.owner.Node, "Check the request while it is queued"), contract.InspectInput{GPUs: r.request.GPUs, Methods: r.methods()}
			if err := step.Start(ctx, options, step.Agent.InspectGPUs, input).Get(ctx, nil); q.heldByPool() && ctx.Err() == nil {
				q.cannotWork = step.OrAgentAbsent(err, r.owner.Node)
			}
		}
	})
	step.OnSignal(ctx, contract.SignalSlot, "Sent by the recovery's pool.", func(ctx workflow.Context, latest contract.PoolAnswer) { r.onAnswer(ctx, q, latest) })
	r.showUnanswered(ctx)
	for pause := firstRejoin; !q.answered(); pause = min(2*pause, lastRejoin) {
		if err := r.join(ctx, q); err != nil {
			return err
		}
		if _, err := step.AwaitFor(ctx, pause, "Ask the pool again", func() bool { return q.answered() || q.rejoin }); err != nil {
			return err
		}
		if !q.rejoin {
			q.ticket.Together.Size = 0 // one that has not joined by now may never
		}
	}
	if q.answer.Refusal != "" {
		return step.Fail(api.ErrorRefused, "%s", q.answer.Refusal)
	}
	return q.cannotWork
}

func (r *recovery) onAnswer(ctx workflow.Context, q *queuePlace, latest contract.PoolAnswer) {
	// A first task that failed may have joined another pool, under an earlier policy.
	if q.answered() || latest.Pool != r.settings.Pool {
		return
	}
	if latest.Join != "" && step.HasChange(ctx, "join-as-told") {
		if q.rejoin = true; latest.Join != r.settings.Pool {
			q.ticket.Since, q.moves = latest.Since, q.moves+1
			r.moveTo(ctx, latest.Join)
		}
		return
	}
	if q.answer = latest; latest.Blocker != nil {
		r.show(ctx, blocker.Of(*latest.Blocker))
	}
}

func (r *recovery) join(ctx workflow.Context, q *queuePlace) error {
	if q.rejoin && q.moves > 1 {
		if err := workflow.Sleep(ctx, movePause); err != nil {
			return err
		}
	}
	q.rejoin = false
	input, summary := contract.JoinInput{Pool: r.settings.Pool, Ticket: q.ticket}, "Ask pool "+r.settings.Pool+" for a slot"
	if step.TryLocal(ctx, summary, step.Cluster.JoinPool, input, nil) {
		return nil
	}
	return r.start(ctx, step.OnCluster(summary, 0), step.Cluster.JoinPool, input).Get(ctx, nil)
}

// moveTo changes only the pool. The run keeps the other settings that it began with.
func (r *recovery) moveTo(ctx workflow.Context, pool string) {
	r.settings.Pool, r.status.Pool = pool, pool
	r.index(ctx, temporal.NewSearchAttributeKeyKeyword(api.SearchPool).ValueSet(pool))
	r.showUnanswered(ctx)
}

func (r *recovery) showUnanswered(ctx workflow.Context) {
	r.show(ctx, blocker.Of(api.Blocker{
		Kind: api.BlockerPool, Name: r.settings.Pool, Reason: "has not answered yet",
		Hint: "If that lasts, see the workflow " + contract.PoolID(r.settings.Pool) + ".",
	}))
}

// lockNode starts the guard. Temporal cancels it however this workflow closes, and it then cleans up.
func (r *recovery) lockNode(ctx workflow.Context) error {
	node := r.owner.Node
	// The cancel signal must not reach the guard, or it would free the node before the recovery has.
	guardCtx := workflow.WithChildOptions(step.Uncancelled(ctx), workflow.ChildWorkflowOptions{
		WorkflowID: contract.GuardID(node), ParentClosePolicy: enumspb.PARENT_CLOSE_POLICY_REQUEST_CANCEL,
		WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE, StaticSummary: "Lock and guard of " + node,
	})
	for {
		guard := workflow.ExecuteChildWorkflow(guardCtx, contract.GuardWorkflow, contract.GuardInput{Owner: r.owner, Pool: r.settings.Pool})
		err := guard.GetChildWorkflowExecution().Get(guardCtx, nil)
		if _, held := errors.AsType[*temporal.ChildWorkflowExecutionAlreadyStartedError](err); !held {
			return err
		}
		r.inspecting = nil
		r.muteSteps()
		if err := r.run(ctx, step.OnCluster("Wait for the lock on "+node, 0), step.Cluster.AwaitLock, node, nil); err != nil {
			return err
		}
	}
}
