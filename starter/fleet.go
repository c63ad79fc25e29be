package starter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

const (
	// fleetPickUp outlasts a worker's restart.
	fleetPickUp = 10 * time.Second
	// mixedWorkers is the time that a new worker gets to answer after an old one has failed to.
	mixedWorkers = 1500 * time.Millisecond
)

func (r remote) showFleet(cmd *cobra.Command) error {
	fleet, err := r.askFleet(cmd.Context(), api.FleetQuery{}, fleetPickUp, runAndWaitTimeout)
	for err == nil && fleet.Next != "" {
		var page api.Fleet
		page, err = r.askFleet(cmd.Context(), api.FleetQuery{After: fleet.Next}, fleetPickUp, runAndWaitTimeout)
		fleet.Nodes, fleet.Next = append(fleet.Nodes, page.Nodes...), page.Next
		fleet.Warnings = slices.Compact(slices.Sorted(slices.Values(append(fleet.Warnings, page.Warnings...))))
	}
	if errors.Is(err, errNoWorker) {
		r.showRunning(cmd, err)
	}
	if err != nil {
		return fmt.Errorf("the nodes' states are not known: %w. Their label has them too: kubectl get nodes -L %s", err, api.LabelState)
	}
	slices.SortFunc(fleet.Nodes, byUrgency)
	return emit(cmd, fleet, fleetText(fleet, screenOf(cmd), time.Now()))
}

// showRunning prints what Temporal alone knows of the fleet. The command fails all the same, since that is not all.
func (r remote) showRunning(cmd *cobra.Command, noWorker error) {
	statuses, err := r.statuses(cmd.Context(), filter{openOnly: true})
	if err != nil {
		return
	}
	fleet := api.Fleet{Nodes: []api.NodeStatus{}, PausedPools: []api.PausedPool{}, NoWorker: true, Warnings: []string{noWorker.Error()}}
	for _, s := range statuses {
		fleet.Nodes = append(fleet.Nodes, api.NodeStatus{
			Node: s.Node, State: api.StateUnknown, Since: s.StartedAt, Reason: s.Reason, Blockers: s.Blockers,
			Pool: s.Pool, GPUs: s.GPUs, WorkflowID: s.WorkflowID, Phase: s.Phase,
		})
	}
	page := "No worker answers, so no fault is acted on. No recovery is open.\n"
	if len(statuses) > 0 {
		page = "No worker answers, so these recoveries stand still, in their last known phase:\n\n" + table(listRows(statuses, wantsWide(cmd), time.Now())...)
	}
	_ = emit(cmd, fleet, page)
}

func (r remote) askFleet(ctx context.Context, query api.FleetQuery, pickUp, limit time.Duration) (fleet api.Fleet, err error) {
	err = r.ask(ctx, contract.QueryFleet, contract.Question{Node: query.Node, After: query.After}, &fleet, func() (err error) {
		fleet, err = r.runStatusWorkflow(ctx, query, pickUp, limit)
		return err
	})
	return fleet, err
}

// runStatusWorkflow is for workers without a desk. It gives up early when none takes the question up.
func (r remote) runStatusWorkflow(ctx context.Context, query api.FleetQuery, pickUp, limit time.Duration) (fleet api.Fleet, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errors.New("the worker got no answer from the API server in time"))
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	unanswered := time.AfterFunc(pickUp, func() { giveUp(errNoWorker) })
	defer unanswered.Stop()

	run, err := r.startWorkflow(ctx, client.StartWorkflowOptions{ID: uniqueID("status"), WorkflowExecutionTimeout: limit + time.Second}, api.StatusWorkflow, query)
	if err == nil {
		go r.watchPickUp(ctx, run, unanswered, giveUp)
		err = run.Get(ctx, &fleet)
	}
	if cause, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return fleet, errors.New(cause.Message())
	}
	if err != nil && ctx.Err() != nil {
		return fleet, context.Cause(ctx)
	}
	return fleet, err
}

// watchPickUp stops the timer once a worker has begun. One that does not know the workflow's type fails its task.
func (r remote) watchPickUp(ctx context.Context, run client.WorkflowRun, unanswered *time.Timer, giveUp context.CancelCauseFunc) {
	for events := r.GetWorkflowHistory(ctx, run.GetID(), run.GetRunID(), true, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		switch {
		case err != nil:
			return
		case event.GetWorkflowTaskStartedEventAttributes() != nil:
			unanswered.Stop()
		case event.GetWorkflowTaskFailedEventAttributes() != nil:
			defer time.AfterFunc(mixedWorkers, func() { giveUp(errOldWorker) }).Stop()
		case event.GetWorkflowTaskCompletedEventAttributes() != nil:
			return
		}
	}
}
