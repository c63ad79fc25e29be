package recovery

import (
	"cmp"
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

const (
	// extension is how long a node that turns out to be drained at its timeout still gets to reach the reset.
	extension       = 15 * time.Second
	lastLookTimeout = 5 * time.Second
	// maxOvertimes allows for a notice, a gang's notice after it, and a grace period after each.
	maxOvertimes = 4
)

// deadline is the timeout of one method's drain.
type deadline struct {
	ctx       workflow.Context
	timer     workflow.Future
	extended  bool
	overtimes int
}

// startDeadline starts the drain's timeout and its watch for stalls, until stop is called.
func (d *drainer) startDeadline(ctx workflow.Context) (stop func()) {
	ctx, cancel := workflow.WithCancel(step.Uncancelled(ctx))
	d.deadline, d.job.Began = &deadline{ctx: ctx}, workflow.Now(ctx)
	d.deadline.timer, _ = workflow.NewFuture(ctx)
	if timeout := d.job.Options.Timeout; timeout > 0 {
		d.deadline.timer = workflow.NewTimerWithOptions(ctx, timeout, workflow.TimerOptions{Summary: "Drain timeout"})
	}
	workflow.Go(ctx, func(ctx workflow.Context) { d.stalls.watch(ctx, d.tracker, d.job.Options) })
	return cancel
}

// write runs a step that changes the cluster, within the drain's timeout. It is never started twice.
func (d *drainer) write(ctx workflow.Context, options workflow.ActivityOptions, activity, input, result any) error {
	defer d.endSteps(ctx)
	stepCtx, cancel := workflow.WithCancel(ctx)
	running := d.start(stepCtx, options, activity, input)
	late := d.await(ctx, running.IsReady)
	cancel()
	return cmp.Or(late, running.Get(ctx, result))
}

// wait runs a step that waits for pods or claims, within the drain's timeout. A force signal starts it again with new input.
func (d *drainer) wait(ctx workflow.Context, summary string, activity any, input func() any, result any) error {
	for {
		force := d.job.Force
		stepCtx, cancel := workflow.WithCancel(ctx)
		running := d.start(stepCtx, step.Quiet(summary), activity, input())
		err := d.awaitOrLook(ctx, func() bool { return running.IsReady() || d.job.Force != force }, d.lookOnceMore)
		ended := running.IsReady()
		cancel()
		d.muteSteps()
		if err != nil {
			return err
		}
		if ended {
			return running.Get(ctx, result)
		}
	}
}

// await waits for a condition within the drain's timeout.
func (d *drainer) await(ctx workflow.Context, condition func() bool) error {
	return d.awaitOrLook(ctx, condition, func(workflow.Context) time.Duration { return 0 })
}

// awaitOrLook has look bring the blockers up to date at the timeout. If there are none, the drain is extended once.
// It also gets the overtime that look returns.
func (d *drainer) awaitOrLook(ctx workflow.Context, condition func() bool, look func(workflow.Context) time.Duration) error {
	for {
		if err := workflow.Await(ctx, func() bool { return condition() || d.deadline.timer.IsReady() }); err != nil || condition() {
			return err
		}
		overtime := look(ctx)
		if condition() {
			return nil
		}
		if overtime > 0 && d.deadline.overtimes < maxOvertimes && step.HasChange(ctx, "drain-overtime") {
			d.deadline.overtimes++
			d.deadline.timer = workflow.NewTimerWithOptions(d.deadline.ctx, overtime+extension, workflow.TimerOptions{Summary: "Drain overtime"})
			continue
		}
		if len(d.status.Blockers) > 0 || d.deadline.extended {
			return d.timedOut()
		}
		d.deadline.timer, d.deadline.extended = workflow.NewTimer(d.deadline.ctx, extension), true
	}
}

func (d *drainer) lookOnceMore(ctx workflow.Context) (overtime time.Duration) {
	var report contract.Report
	options := step.OnCluster("Look once more at the timeout", lastLookTimeout)
	if d.job.Force != contract.ForceNow && step.Start(ctx, options, step.Cluster.LookAtDrain, d.job).Get(ctx, &report) == nil {
		d.show(ctx, report)
	}
	return report.Overtime
}

func (d *drainer) timedOut() error {
	d.finalReport = d.report
	message := fmt.Sprintf("the drain of %s did not finish within its timeout of %s", d.owner.Node, d.job.Options.TimeoutText())
	if len(d.status.Blockers) > 0 {
		message += ". " + blocker.Sentence(d.status.Blockers)
	}
	return step.Fail(api.ErrorDrainTimeout, "%s", message)
}
