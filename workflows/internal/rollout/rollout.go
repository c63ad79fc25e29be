// Package rollout holds the GPURollout workflow, which recovers many nodes in turn.
package rollout

import (
	"encoding/json"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/rollout"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/audit"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/recovery"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// outcomeHeartbeat is slow, since each heartbeat locks the workflow, and a rollout may be waiting for 200 recoveries.
const outcomeHeartbeat = 2 * time.Minute

// runner runs one rollout. Its state is all in rollout.State, which each run hands to the next.
type runner struct {
	rollout.State
	id      string
	changed bool
	// sending counts the activities that must end before the run does.
	sending int
	// steering is set while the nodes' marks are being changed.
	steering bool
	// batches counts those that this run has begun.
	batches int
	actions audit.Writer
}

// Workflow is the GPURollout workflow. Callers give only the input; carried comes from the run before.
func Workflow(outer workflow.Context, input json.RawMessage, carried *rollout.State) (api.RolloutStatus, error) {
	// After a cancel it still waits for its recoveries to end.
	ctx := step.Uncancelled(outer)
	r := &runner{id: workflow.GetInfo(ctx).WorkflowExecution.ID, State: rollout.State{StartedAt: workflow.Now(ctx).UTC()}}
	if carried != nil {
		r.State = *carried
	}
	err := r.listen(outer)
	if err == nil && carried == nil {
		err = r.selectNodes(ctx, input)
	}
	if err == nil {
		err = r.run(ctx)
	}
	if err == nil && !r.Done() {
		return api.RolloutStatus{}, workflow.NewContinueAsNewError(ctx, api.RolloutWorkflow, r.Input, r.State)
	}
	return r.end(ctx, err)
}

func (r *runner) listen(ctx workflow.Context) error {
	on := func(name string, kind api.ActionKind, description string, flag *bool, value bool) {
		step.OnSignal(ctx, name, description, func(ctx workflow.Context, payload converter.RawValue) {
			*flag, r.changed = value, true
			r.noteAction(ctx, kind, payload)
		})
	}
	on(api.SignalResume, api.ActionResume, "End a pause.", &r.Paused, false)
	on(api.SignalPause, api.ActionPause, "Begin on no more nodes. Recoveries that have begun go on.", &r.Paused, true)
	on(api.SignalCancel, api.ActionCancel, "Stop, and cancel the running recoveries. A running reset finishes first.", &r.Canceled, true)
	step.OnSignal(ctx, api.SignalApprove, "Pass every approval gate of the rollout, now and later.", r.onApprove)
	step.OnSignal(ctx, contract.SignalGate, "Sent by a recovery that awaits approval.", r.onGate)
	workflow.Go(ctx, func(ctx workflow.Context) {
		ctx.Done().Receive(ctx, nil)
		r.Canceled, r.changed = true, true
	})
	return workflow.SetQueryHandlerWithOptions(ctx, api.QueryStatus, func() (api.RolloutStatus, error) { return r.status(), nil },
		workflow.QueryHandlerOptions{Description: "How many nodes have recovered, failed, and wait."})
}

func (r *runner) noteAction(ctx workflow.Context, kind api.ActionKind, payload converter.RawValue) {
	action := audit.Read(ctx, kind, payload)
	if action.Kind != "" {
		r.Actions = audit.Append(r.Actions, action)
	}
	r.Attribute(kind, action)
	r.actions.Write(ctx, contract.ActionNote{Action: action, Target: contract.OnRollout, Name: r.id})
}

// status shows no final phase while nodes still have the rollout's taint.
func (r *runner) status() api.RolloutStatus {
	status := r.Status(r.id)
	if r.Done() && (r.Steered || r.steering) {
		status.Phase = api.RolloutStopping
		if status.Waiting == 0 && !r.Canceled {
			status.Phase = api.RolloutRunning
		}
	}
	return status
}

func accept(input json.RawMessage) (clean api.Rollout, err error) {
	if err = request.Decode(input, &clean); err != nil {
		return api.Rollout{}, step.BadInput(err)
	}
	if clean, err = rollout.Clean(clean); err != nil {
		return clean, step.BadInput(err)
	}
	return clean, nil
}

func (r *runner) selectNodes(ctx workflow.Context, input json.RawMessage) (err error) {
	if r.Input, err = accept(input); err != nil {
		return err
	}
	return step.Start(ctx, step.OnCluster("Select the nodes", step.ClusterTimeout), step.Cluster.SelectNodes, r.Input.Selector).Get(ctx, &r.Pools)
}

// run returns when the rollout is done, or its history is long.
func (r *runner) run(ctx workflow.Context) error {
	for _, running := range r.Running {
		r.watch(ctx, running.Owner, nil)
	}
	for {
		if step.LetHandlersRun(ctx); r.Done() {
			return nil
		}
		if step.HistoryIsLong(ctx) {
			return step.AwaitSettled(ctx, func() bool { return r.sending == 0 && r.actions.Idle() })
		}
		r.changed = false
		r.recall(ctx)
		if err := r.advance(ctx); err != nil {
			return err
		}
		workflow.SetCurrentDetails(ctx, step.Markdown(r.Status(r.id).Message))
		if err := r.awaitChange(ctx); err != nil {
			return err
		}
	}
}

// advance keeps as many recoveries going as each pool has slots. More would only queue ahead of a real fault's.
func (r *runner) advance(ctx workflow.Context) error {
	fill := r.fillByName
	if isOrdered(ctx) {
		fill = r.fill
		r.steer(ctx)
	}
	for i := range r.Pools {
		if err := fill(ctx, i); err != nil {
			return err
		}
	}
	r.passApproval(ctx)
	return nil
}

func (r *runner) awaitChange(ctx workflow.Context) (err error) {
	changed := func() bool { return r.changed || step.HistoryIsLong(ctx) }
	if at := r.NextReview(); !at.IsZero() && !changed() {
		_, err = step.AwaitFor(ctx, max(time.Millisecond, at.Sub(workflow.Now(ctx))), "Review the order before the window opens", changed)
		return err
	}
	return workflow.Await(ctx, changed)
}

// start starts the recoveries of nodes that have just been moved to Running.
func (r *runner) start(ctx workflow.Context, owners []contract.Owner, together map[string]contract.Together) {
	children := make([]workflow.ChildWorkflowFuture, len(owners))
	for i, owner := range owners {
		part := contract.RolloutPart{Approved: r.Approved, Approval: r.ApprovedBy, Together: together[owner.Node]}
		children[i] = recovery.StartPart(ctx, owner.WorkflowID, rollout.Request(r.Input, owner.Node), part)
	}
	for i, owner := range owners {
		var err error
		if owner.Run, err = recovery.AwaitStart(ctx, children[i]); err != nil {
			r.ended(owner, contract.Outcome{Phase: api.PhaseFailed, Message: "its recovery did not start: " + err.Error()})
			continue
		}
		r.Find(owner.Node).Owner = owner
		r.watch(ctx, owner, children[i])
	}
}

// send calls done when an activity has ended, which it must before the run does.
func (r *runner) send(ctx workflow.Context, sent workflow.Future, result any, done func(error)) {
	r.sending++
	workflow.Go(ctx, func(ctx workflow.Context) {
		done(sent.Get(ctx, result))
		r.sending--
	})
}

func (r *runner) watch(ctx workflow.Context, owner contract.Owner, child workflow.Future) {
	recovery.OnOutcome(ctx, owner, child, outcomeHeartbeat, func(o contract.Outcome) { r.ended(owner, o) })
}

func (r *runner) ended(owner contract.Owner, o contract.Outcome) {
	r.End(owner.Node, o)
	r.changed = true
}

func (r *runner) recall(ctx workflow.Context) {
	for i := range r.Running {
		r.recallOne(ctx, &r.Running[i], r.Recall())
	}
}

func (r *runner) recallOne(ctx workflow.Context, running *contract.RolloutRecovery, recall contract.Recall) {
	if running.Recall >= recall {
		return
	}
	running.Recall = recall
	sent, canceled := *running, false
	sent.RecalledBy = r.StoppedBy
	recalled := step.Start(ctx, step.OnCluster("Recall "+sent.Owner.WorkflowID, 0), step.Cluster.RecallRecovery, sent)
	r.send(ctx, recalled, &canceled, func(error) { // it is retried until it succeeds
		if now := r.Find(sent.Owner.Node); !canceled && now != nil && now.Owner == sent.Owner && now.Recall == sent.Recall {
			now.Recall = contract.RecallTooLate
			r.changed = r.changed || r.Approved || isOrdered(ctx)
		}
	})
}

// end closes the workflow: as Completed only when every node recovered.
func (r *runner) end(ctx workflow.Context, err error) (api.RolloutStatus, error) {
	r.actions.Flush(ctx)
	status, kind := r.Status(r.id), api.ErrorFailed
	r.stopSteering(ctx)
	status.EndedAt = workflow.Now(ctx).UTC()
	switch {
	case err != nil:
		status.Phase = api.RolloutFailed
		kind, status.Message = step.Explain(err)
	case status.Phase == api.RolloutHalted:
		kind = api.ErrorHalted
	}
	if err := workflow.SetQueryHandler(ctx, api.QueryStatus, func() (api.RolloutStatus, error) { return status, nil }); err != nil {
		return status, err
	}
	switch status.Phase {
	case api.RolloutCompleted:
		return status, nil
	case api.RolloutCanceled:
		return status, temporal.NewCanceledError(status)
	default:
		return status, temporal.NewNonRetryableApplicationError(status.Message, kind, nil, status)
	}
}
