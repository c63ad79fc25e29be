package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/internal/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/event"
	"github.com/gpu-recovery/gpu-recovery/internal/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/wire"
	"github.com/gpu-recovery/gpu-recovery/internal/words"
)

// raiseStalls speaks up after stallAfter, and again whenever the blocking set changes.
func (r *recovery) raiseStalls(ctx workflow.Context) {
	stallAfter := r.job.Options.StallAfter
	if workflow.NewTimerWithOptions(ctx, stallAfter, workflow.TimerOptions{Summary: "Drain stalls"}).Get(ctx, nil) != nil {
		return
	}
	var saidSet, saidBudgets, poolKnows string
	tellPool := func(report blocker.Report) {
		if report.BudgetSet != poolKnows {
			ticket := r.ticket()
			ticket.Budgets, poolKnows = words.Line(report.Budgets, 200), report.BudgetSet
			workflow.SignalExternalWorkflow(uncancelled(ctx), names.PoolID(r.settings.Pool), "", names.SignalStall, ticket)
		}
	}
	changed := func() bool { return r.report.Set != "" && r.report.Set != saidSet || r.report.BudgetSet != poolKnows }
	for workflow.Await(ctx, changed) == nil {
		report, key := r.report, fmt.Sprint("stall ", r.orders, " ", r.stalls)
		r.stalls++
		tellPool(report)
		if report.Set != "" && report.Set != saidSet {
			var notify event.Kind
			if !r.status.Stalled {
				notify = event.Stalled
			}
			r.status.Stalled, saidSet = true, report.Set
			r.announce(ctx, notify, kube.Event{Key: key, Reason: "DrainTakingTooLong", Warning: true, Message: fmt.Sprintf(
				"The drain has taken more than %s (timeout: %s). %s", words.Duration(stallAfter), r.job.Options.TimeoutText(), blocker.Sentence(report.Blockers))})
		}
		if report.BudgetSet != "" && report.BudgetSet != saidBudgets {
			saidBudgets = report.BudgetSet
			r.announce(ctx, "", kube.Event{Key: key, Reason: "DrainBlockedByPDB", Warning: true, Message: report.Budgets})
		}
	}
	r.status.Stalled = false
}

// announce does not wait: an event that cannot be written costs the next step at most taskPatience.
func (r *recovery) announce(ctx workflow.Context, notify event.Kind, e kube.Event) {
	e.Key, e.Serial = r.job.Owner.Run+" "+e.Key, workflow.Now(ctx).UnixMilli()
	input := wire.Announcement{Owner: r.job.Owner, Event: e, Notify: notify}
	workflow.Go(uncancelled(ctx), func(ctx workflow.Context) {
		if !tryInTask(ctx, e.Reason, cluster.Announce, input, nil) {
			execute(ctx, onCluster(e.Reason, time.Minute), cluster.Announce, input)
		}
	})
}
