package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/activities"
	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
)

// agentLate is when an agent that has not taken its step is shown as the blocker.
const agentLate = 10 * time.Second

// awaitHolders waits until no host process has an affected GPU open. No force overrides it.
func (r *recovery) awaitHolders(ctx workflow.Context) error {
	defer r.finish(ctx)
	began, input := workflow.Now(ctx), activities.HoldersInput{GPUs: r.job.Affected}
	for changes, silent := 0, false; ; changes++ {
		options := onAgent(r.status.Node, "Wait until no process holds "+r.affected(), 0)
		if !silent {
			options.ScheduleToStartTimeout = agentLate
		}
		// Each change costs about three times the history of one progress report.
		input.Quiet = blocker.Earliest(3*changes) - workflow.Now(ctx).Sub(began)
		holders, err := r.watchHolders(ctx, options, input)
		switch silent = isSilence(err); {
		case silent:
			input.Known = nil
			r.show(ctx, blocker.Of(api.Blocker{
				Kind: api.BlockerAgent, Name: r.status.Node, Reason: "does not answer on task queue " + names.NodeQueue(r.status.Node),
				Hint: "Check the agent's pod on the node. The recovery goes on when it is back.",
			}))
		case err != nil || len(holders) == 0:
			return err
		default:
			input.Known = holders
		}
	}
}

// watchHolders has the agent wait for a change. Meanwhile the cluster side names the known
// holders' pods, evicts latecomers, and notices if the taint is taken away.
func (r *recovery) watchHolders(ctx workflow.Context, options workflow.ActivityOptions, input activities.HoldersInput) ([]gpu.Holder, error) {
	stepCtx, cancel := workflow.WithCancel(ctx)
	defer func() {
		cancel()
		r.stepsEnded = r.steps
	}()
	watch, force := r.start(stepCtx, options, agent.AwaitHolders, input), r.job.Force
	keep, _ := workflow.NewFuture(ctx)
	if len(input.Known) > 0 {
		job := r.job
		job.Holders = input.Known
		keep = r.start(stepCtx, onCluster("Keep the node drained", 0), cluster.KeepDrained, job)
	}
	forced := func() bool { return len(input.Known) > 0 && r.job.Force != force }
	switch err := r.awaitInTime(ctx, false, func() bool { return watch.IsReady() || keep.IsReady() || forced() }); {
	case err != nil:
		return nil, err
	case keep.IsReady():
		return input.Known, keep.Get(ctx, nil)
	case !watch.IsReady():
		return input.Known, nil
	}
	var holders []gpu.Holder
	err := watch.Get(ctx, &holders)
	return holders, err
}
