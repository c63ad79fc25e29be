package workflows

import (
	"encoding/json"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/outcome"
	"github.com/gpu-recovery/gpu-recovery/internal/request"
	"github.com/gpu-recovery/gpu-recovery/internal/rollout"
)

// crowdHeartbeat is slow, since each heartbeat locks the workflow, and a rollout may be waiting for 200 recoveries.
const crowdHeartbeat = 2 * time.Minute

// roller runs one rollout. Its state is all in rollout.State, which each run hands to the next.
type roller struct {
	rollout.State
	id      string
	changed bool
	// recalling counts the recalls that must be out before the run ends.
	recalling int
}

// rollOut is the GPURollout workflow. Callers give only the input; carried comes from the run before.
func rollOut(outer workflow.Context, input json.RawMessage, carried *rollout.State) (api.RolloutStatus, error) {
	// After a cancel it still sees its recoveries to their end.
	ctx := uncancelled(outer)
	r := &roller{id: workflow.GetInfo(ctx).WorkflowExecution.ID, State: rollout.State{StartedAt: workflow.Now(ctx).UTC()}}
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

func (r *roller) listen(ctx workflow.Context) error {
	on := func(name, description string, flag *bool, value bool) {
		onSignal(ctx, name, description, func(workflow.Context, converter.RawValue) { *flag, r.changed = value, true })
	}
	on(api.SignalResume, "End a pause.", &r.Paused, false)
	on(api.SignalPause, "Begin on no more nodes. Recoveries that have begun go on.", &r.Paused, true) // last, so it wins a tie
	on(api.SignalCancel, "Stop, and cancel the running recoveries. A running reset finishes first.", &r.Canceled, true)
	workflow.Go(ctx, func(ctx workflow.Context) {
		ctx.Done().Receive(ctx, nil)
		r.Canceled, r.changed = true, true
	})
	return workflow.SetQueryHandlerWithOptions(ctx, api.QueryStatus, func() (api.RolloutStatus, error) { return r.Status(r.id), nil },
		workflow.QueryHandlerOptions{Description: "How many nodes have recovered, failed, and wait."})
}

func (r *roller) selectNodes(ctx workflow.Context, input json.RawMessage) (err error) {
	var typed api.Rollout
	if err := request.Decode(input, &typed); err != nil {
		return badInput(err)
	}
	if r.Input, err = rollout.Clean(typed); err != nil {
		return badInput(err)
	}
	return execute(ctx, onCluster("Select the nodes", clusterPatience), cluster.SelectNodes, r.Input.Selector).Get(ctx, &r.Pools)
}

// run returns when the rollout is done, or its history is long.
func (r *roller) run(ctx workflow.Context) error {
	for _, running := range r.Running {
		r.watch(ctx, running.Owner, nil)
	}
	for {
		if letHandlersRun(ctx); r.Done() {
			return nil
		}
		if historyIsLong(ctx) {
			return awaitSettled(ctx, func() bool { return r.recalling == 0 })
		}
		r.changed = false
		r.recall(ctx)
		for i := range r.Pools {
			if err := r.fill(ctx, i); err != nil {
				return err
			}
		}
		workflow.SetCurrentDetails(ctx, markdown(r.Status(r.id).Message))
		if err := workflow.Await(ctx, func() bool { return r.changed || historyIsLong(ctx) }); err != nil {
			return err
		}
	}
}

// fill keeps as many recoveries going as the pool has slots. More would only queue ahead of a real fault's.
func (r *roller) fill(ctx workflow.Context, index int) error {
	name := r.Pools[index].Name
	if len(r.Pools[index].Waiting) == 0 || r.Recall() != rollout.NoRecall {
		return nil
	}
	limits, err := measurePool(ctx, name)
	if err != nil {
		return err
	}
	owners := r.Begin(index, limits.Concurrent, r.id)
	children := make([]workflow.ChildWorkflowFuture, len(owners))
	for i, owner := range owners {
		children[i] = startRecovery(ctx, owner.WorkflowID, rollout.Request(r.Input, owner.Node))
	}
	for i, owner := range owners {
		var err error
		if owner.Run, err = awaitStart(ctx, children[i]); err != nil {
			r.ended(owner, outcome.Outcome{Phase: api.PhaseFailed, Message: "its recovery did not start: " + err.Error()})
			continue
		}
		r.Find(owner.Node).Owner = owner
		r.watch(ctx, owner, children[i])
	}
	return nil
}

func (r *roller) watch(ctx workflow.Context, owner marks.Owner, child workflow.Future) {
	onOutcome(ctx, owner, child, crowdHeartbeat, func(o outcome.Outcome) { r.ended(owner, o) })
}

func (r *roller) ended(owner marks.Owner, o outcome.Outcome) {
	r.End(owner.Node, o)
	r.changed = true
}

func (r *roller) recall(ctx workflow.Context) {
	for i := range r.Running {
		if r.Running[i].Recall >= r.Recall() {
			continue
		}
		r.Running[i].Recall = r.Recall()
		r.recalling++
		sent := r.Running[i]
		recalled := execute(ctx, onCluster("Recall "+sent.Owner.WorkflowID, 0), cluster.RecallRecovery, sent)
		workflow.Go(ctx, func(ctx workflow.Context) {
			var canceled bool
			_ = recalled.Get(ctx, &canceled) // it is retried until it succeeds
			if now := r.Find(sent.Owner.Node); !canceled && now != nil && *now == sent {
				now.Recall = rollout.TooLate
			}
			r.recalling--
		})
	}
}

// end closes the workflow: as Completed only when every node recovered.
func (r *roller) end(ctx workflow.Context, err error) (api.RolloutStatus, error) {
	status, kind := r.Status(r.id), names.ErrOther
	status.EndedAt = workflow.Now(ctx).UTC()
	switch {
	case err != nil:
		status.Phase = api.RolloutFailed
		kind, status.Message = explain(err)
	case status.Phase == api.RolloutHalted:
		kind = names.ErrHalted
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
