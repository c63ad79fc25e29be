package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/wire"
)

// agentLate is when an agent that has not taken its step is shown as the blocker.
const agentLate = 10 * time.Second

// awaitHolders waits until no host process has an affected GPU open. No force overrides it.
func (r *recovery) awaitHolders(ctx workflow.Context) error {
	defer r.endStep(ctx)
	began := workflow.Now(ctx)
	var known hostNews
	for changes := 0; ; changes++ {
		// Each change costs about three times the history of one progress report.
		holders, err := r.watchHolders(ctx, known, blocker.Earliest(3*changes)-workflow.Now(ctx).Sub(began))
		switch known = (hostNews{holders: holders}); {
		case isSilence(err):
			known.silence = []api.Blocker{{
				Kind: api.BlockerAgent, Name: r.status.Node, Reason: "does not answer on task queue " + names.NodeQueue(r.status.Node),
				Hint: "Check the agent's pod on the node. The recovery goes on when it is back.",
			}}
		case err != nil || len(holders) == 0:
			return err
		}
	}
}

// hostNews is what was last heard from the agent: its holders, or nothing at all.
type hostNews struct {
	holders []gpu.Holder
	silence []api.Blocker
}

// watchHolders has the agent wait until the holders differ from those known.
func (r *recovery) watchHolders(ctx workflow.Context, known hostNews, quiet time.Duration) (holders []gpu.Holder, err error) {
	ctx, cancel := workflow.WithCancel(ctx)
	defer func() {
		cancel()
		r.stepsEnded = r.steps
	}()
	options := onAgent(r.status.Node, "Wait until no process holds "+r.affected(), 0)
	if known.silence == nil {
		options.ScheduleToStartTimeout = agentLate
	}
	watch := r.start(ctx, options, agent.AwaitHolders, wire.HoldersInput{GPUs: r.job.Affected, Known: known.holders, Quiet: quiet})
	if len(known.holders)+len(known.silence) == 0 {
		err = r.awaitInTime(ctx, false, watch.IsReady)
	} else {
		err = r.keepDrained(ctx, known, watch)
	}
	if err == nil {
		err = watch.Get(ctx, &holders)
	}
	return holders, err
}

// keepDrained runs beside a long watch. It reports the holders with their pods, evicts
// latecomers, and notices if the taint or the node goes.
func (r *recovery) keepDrained(ctx workflow.Context, known hostNews, watch workflow.Future) error {
	for !watch.IsReady() {
		job := r.job
		job.Holders, job.Also = known.holders, known.silence
		keepCtx, cancel := workflow.WithCancel(ctx)
		keep := r.start(keepCtx, onCluster("Keep the node drained", 0), cluster.KeepDrained, job)
		err := r.awaitInTime(ctx, false, func() bool { return watch.IsReady() || keep.IsReady() || r.job.Force != job.Force })
		if err == nil && keep.IsReady() {
			err = keep.Get(ctx, nil)
		}
		if cancel(); err != nil {
			return err
		}
	}
	return nil
}
