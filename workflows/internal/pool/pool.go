// Package pool holds the GPUPool workflow, which gives a pool's slots to its recoveries.
package pool

import (
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/pool"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/audit"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// answersPerBatch keeps a grant from waiting until a whole queue has been signalled.
const answersPerBatch = 100

// runner runs one pool. Its state is all in pool.State, which each run hands to the next.
type runner struct {
	pool.State
	limits           contract.PoolLimits
	takeChangedWaits func(contract.PoolLimits) []contract.Ticket
	// changed is set by whatever may let a queued recovery go ahead.
	changed  bool
	watching bool
	outbox   pool.Outbox
	// sending counts the activities that must end before the run does.
	sending int
	actions audit.Writer

	surveying bool
	// departedUnseen left while the pool may not have known of them yet.
	departedUnseen []contract.Departure
	// inheritedInDoubt is set when an inherited pause may have changed.
	inheritedInDoubt bool
	resumes          int
}

// Workflow is GPUPool. It never ends, and continues as new.
func Workflow(ctx workflow.Context, state pool.State) error {
	r := &runner{State: state, changed: true, inheritedInDoubt: true}
	r.Rebuilding = r.Rebuilding || workflow.GetInfo(ctx).ContinuedExecutionRunID == ""
	if r.takeChangedWaits = r.TakeChangedWaits; !step.HasChange(ctx, "waits-by-cause") {
		r.takeChangedWaits = r.TakeChangedWaitsInVersion1
	}
	if err := r.listen(ctx); err != nil {
		return err
	}
	workflow.Go(ctx, r.deliver)
	for {
		if err := workflow.Await(ctx, func() bool { return r.changed || step.HistoryIsLong(ctx) }); err != nil {
			return err
		}
		if step.HistoryIsLong(ctx) {
			break
		}
		r.changed = false
		if err := r.admit(ctx); err != nil {
			return err
		}
	}
	if err := step.AwaitSettled(ctx, func() bool { return r.sending == 0 && r.actions.Idle() && r.outbox.Empty() }); err != nil {
		return err
	}
	return workflow.NewContinueAsNewError(ctx, contract.PoolWorkflow, r.State)
}

func (r *runner) listen(ctx workflow.Context) error {
	step.OnSignal(ctx, contract.SignalJoin, "Sent by a recovery that wants a slot.", func(ctx workflow.Context, ticket contract.Ticket) {
		if (ticket.Run == "" || ticket.Node == "") && step.HasChange(ctx, "ignore-malformed-join") {
			step.LogIgnored(ctx, contract.SignalJoin, errors.New("it names no run, or no node"))
			return
		}
		ticket.Retry = ticket.Retry && step.HasChange(ctx, "retries-count-once")
		if ticket.Together.ID != "" && !step.HasChange(ctx, "gangs-together") {
			ticket.Together = contract.Together{}
		}
		switch r.changed = true; {
		case r.Holds(ticket):
			r.queueAnswer(ticket, contract.PoolAnswer{Granted: true})
		case !r.Join(ticket, workflow.Now(ctx)):
			r.queueAnswer(ticket, contract.PoolAnswer{Refusal: fmt.Sprintf("pool %s has %d recoveries queued, which is its limit", r.Name, pool.MaxQueue)})
		}
	})
	step.OnSignal(ctx, contract.SignalLeave, "Sent by a recovery's guard, once the node is free.", func(_ workflow.Context, d contract.Departure) { r.leave(d) })
	step.OnSignal(ctx, contract.SignalStall, "Sent by a recovery that budgets have stalled.", func(_ workflow.Context, ticket contract.Ticket) { r.Stall(ticket) })
	step.OnSignal(ctx, api.SignalResume, "End a pause, and reset the breaker.", func(ctx workflow.Context, payload converter.RawValue) {
		r.Resume(r.noteAction(ctx, api.ActionResume, payload))
		r.resumes++
		r.changed = true
	})
	step.OnSignal(ctx, contract.SignalLift, "Sent by a resumed pool that has nodes of this one.", func(ctx workflow.Context, scope *contract.PoolScope) {
		if scope == nil {
			step.LogIgnored(ctx, contract.SignalLift, errors.New("it names no nodes"))
			return
		}
		r.Lift(*scope)
	})
	step.OnSignal(ctx, contract.SignalLook, "Sent by a worker, to start the pool again or show it a new policy.", func(ctx workflow.Context, _ converter.RawValue) {
		if step.HasChange(ctx, "pool-looks") {
			r.changed = true
		}
	})
	step.OnSignal(ctx, api.SignalPause, "Start no more recoveries. Running ones go on.", func(ctx workflow.Context, payload converter.RawValue) {
		r.Pause(r.noteAction(ctx, api.ActionPause, payload))
		r.changed = true
	})
	return workflow.SetQueryHandlerWithOptions(ctx, contract.QueryPoolState, func() (pool.State, error) { return r.State, nil },
		workflow.QueryHandlerOptions{Description: "The queue, the slots and the breaker."})
}

func (r *runner) noteAction(ctx workflow.Context, kind api.ActionKind, payload converter.RawValue) api.Action {
	action := audit.Read(ctx, kind, payload)
	r.actions.Write(ctx, contract.ActionNote{Action: action, Target: contract.OnPool, Name: r.Name})
	return action
}

// admit measures the pool afresh each time, since the recovery that just ended may have quarantined its node.
func (r *runner) admit(ctx workflow.Context) error {
	slots := len(r.Slots)
	limits, err := Measure(ctx, r.Name)
	if err != nil {
		return err
	}
	if len(r.Slots) < slots {
		return nil // a slot came back after the measurement began, so that is made again
	}
	if trusted, err := r.reconcile(ctx, limits); !trusted || len(r.Slots) < slots {
		r.changed = true
		return err
	}
	r.limits = limits
	if r.Trip(limits, workflow.Now(ctx)) {
		r.announceTrip(ctx)
	}
	if r.Layout != "" {
		r.PinPause()
	}
	for _, ticket := range r.Admit(limits) {
		r.queueAnswer(ticket, contract.PoolAnswer{Granted: true})
	}
	for _, ticket := range r.takeChangedWaits(limits) {
		r.queueAnswer(ticket, contract.PoolAnswer{Blocker: r.Blocker(ticket, limits)})
	}
	if len(r.Queue)+len(r.Slots) > 0 && !r.watching {
		r.watch(ctx)
	}
	workflow.SetCurrentDetails(ctx, step.Markdown(r.Status(limits).Message))
	return nil
}

// Measure is a local activity: it only reads the worker's memory, and every admission waits for it.
func Measure(ctx workflow.Context, name string) (limits contract.PoolLimits, err error) {
	err = workflow.ExecuteLocalActivity(FromMemory(ctx, "Read the limits of pool "+name), "MeasurePool", name).Get(ctx, &limits)
	return limits, err
}

// FromMemory is the context of a local activity that only reads the worker's memory.
func FromMemory(ctx workflow.Context, summary string) workflow.Context {
	return workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		StartToCloseTimeout: 5 * time.Second, RetryPolicy: &temporal.RetryPolicy{MaximumInterval: 30 * time.Second}, Summary: summary,
	})
}

func (r *runner) queueAnswer(ticket contract.Ticket, answer contract.PoolAnswer) {
	answer.Pool = r.Name
	r.outbox.Put(ticket, answer)
}

// deliver sends the answers through an activity, a batch at a time. SignalExternalWorkflow
// would lock this workflow twice for each, and take minutes when the pool is busy.
func (r *runner) deliver(ctx workflow.Context) {
	for workflow.Await(ctx, func() bool { return !r.outbox.Empty() }) == nil {
		r.sending++
		r.reclaimDeparted(ctx, step.Start(ctx, step.OnCluster("Answer the recoveries", 0), step.Cluster.AnswerRecoveries, r.WithPause(r.outbox.Take(answersPerBatch))))
		r.sending--
	}
}

// watch notices new limits, and the recoveries that have closed with no guard to say so. It is one
// activity for them all: with one for each slot, their heartbeats would starve this workflow.
func (r *runner) watch(ctx workflow.Context) {
	r.watching = true
	known := contract.PoolWatch{Pool: r.Name, Known: r.limits, Inherited: r.Inherited}
	watch := step.Start(ctx, step.Quiet("Watch the limits and the slots"), step.Cluster.AwaitPoolChange, known)
	workflow.Go(ctx, func(ctx workflow.Context) {
		r.reclaimDeparted(ctx, watch)
		r.watching, r.changed, r.inheritedInDoubt = false, true, true
	})
}

// reclaimDeparted waits for an activity that finds closed recoveries, and takes their places back.
func (r *runner) reclaimDeparted(ctx workflow.Context, found workflow.Future) {
	var departures []contract.Departure
	_ = found.Get(ctx, &departures) // it ends with an error only when the pool is cancelled
	for _, departure := range departures {
		r.leave(departure)
	}
}

func (r *runner) leave(departure contract.Departure) {
	if r.surveying || r.Rebuilding {
		r.departedUnseen = append(r.departedUnseen, departure)
	}
	r.Leave(departure)
	r.changed = true
}

func (r *runner) announceTrip(ctx workflow.Context) {
	r.sending++
	announced := step.Start(ctx, step.OnCluster("Announce the breaker", time.Minute), step.Cluster.Announce, contract.Announcement{
		Pool: r.Name, Notify: contract.NotifyBreakerTripped, Event: contract.Event{
			Key: fmt.Sprint(r.Name, workflow.Now(ctx).UnixNano()), Reason: "BreakerTripped", Warning: true,
			Message: fmt.Sprintf("Pool %s is paused: %s. To go on: gpu-recovery pool resume %s", r.Name, r.Paused, r.Name),
		},
	})
	workflow.Go(ctx, func(ctx workflow.Context) {
		_ = announced.Get(ctx, nil) // the pause shows in the pool's status all the same
		r.sending--
	})
}
