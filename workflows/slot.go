package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/pool"
	"github.com/gpu-recovery/gpu-recovery/internal/wire"
)

// A queued recovery asks again, ever more rarely, in case someone terminated the pool's workflow.
const firstRejoin, lastRejoin = time.Minute, 12 * time.Hour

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
	defer r.endStep(ctx)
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
		// A first task that failed may have joined another pool, under an earlier policy.
		if answered() || news.Pool != r.settings.Pool {
			return
		}
		if answer = news; news.Blocker != nil {
			r.show(ctx, blocker.Of(*news.Blocker))
		}
	})
	join := wire.JoinInput{Pool: r.settings.Pool, Ticket: r.ticket()}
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
func (r *recovery) join(ctx workflow.Context, input wire.JoinInput) error {
	options := onCluster("Ask pool "+input.Pool+" for a slot", 0)
	if tryInTask(ctx, options.Summary, cluster.JoinPool, input, nil) {
		return nil
	}
	return r.start(ctx, options, cluster.JoinPool, input).Get(ctx, nil)
}
