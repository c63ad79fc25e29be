package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/internal/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
)

const (
	// lastSteps is what a node that turns out to be drained at its timeout still gets to reach the reset.
	lastSteps = 15 * time.Second
	lastLook  = 5 * time.Second
)

// drainClock is the timeout of one rung's drain.
type drainClock struct {
	ctx      workflow.Context
	deadline workflow.Future
	extended bool
}

// startDrainClock starts the drain's timeout and its watch for stalls, until stop is called.
func (r *recovery) startDrainClock(ctx workflow.Context) (stop func()) {
	clockCtx, cancel := workflow.WithCancel(uncancelled(ctx))
	r.clock = &drainClock{ctx: clockCtx}
	r.clock.deadline, _ = workflow.NewFuture(clockCtx)
	if timeout := r.job.Options.Timeout; timeout > 0 {
		r.clock.deadline = workflow.NewTimerWithOptions(clockCtx, timeout, workflow.TimerOptions{Summary: "Drain timeout"})
	}
	workflow.Go(clockCtx, r.raiseStalls)
	return cancel
}

// awaitInTime waits for a condition within the drain's timeout. At the timeout, "drained" is checked first.
func (r *recovery) awaitInTime(ctx workflow.Context, lookAtCluster bool, condition func() bool) error {
	for {
		if err := workflow.Await(ctx, func() bool { return condition() || r.clock.deadline.IsReady() }); err != nil || condition() {
			return err
		}
		var report blocker.Report
		if lookAtCluster && r.job.Force != drain.ForceNow &&
			execute(ctx, onCluster("Look once more at the timeout", lastLook), cluster.LookAtDrain, r.job).Get(ctx, &report) == nil {
			r.show(ctx, report)
		}
		if condition() {
			return nil
		}
		if len(r.status.Blockers) > 0 || r.clock.extended {
			return r.timedOut()
		}
		r.clock.deadline, r.clock.extended = workflow.NewTimer(r.clock.ctx, lastSteps), true
	}
}

// doInTime runs one step within the drain's timeout.
func (r *recovery) doInTime(ctx workflow.Context, options workflow.ActivityOptions, activity, input, result any) error {
	defer r.endStep(ctx)
	stepCtx, cancel := workflow.WithCancel(ctx)
	step := r.start(stepCtx, options, activity, input)
	late := r.awaitInTime(ctx, false, step.IsReady)
	cancel()
	if err := step.Get(ctx, result); late == nil {
		return err
	}
	return late
}

func (r *recovery) timedOut() error {
	// The status keeps these blockers after the end, for whoever comes to look.
	r.lastReport = r.report
	message := fmt.Sprintf("the drain of %s did not finish within its timeout of %s", r.status.Node, r.job.Options.TimeoutText())
	if len(r.status.Blockers) > 0 {
		message += ". " + blocker.Sentence(r.status.Blockers)
	}
	return fail(names.ErrDrainTimeout, "%s", message)
}
