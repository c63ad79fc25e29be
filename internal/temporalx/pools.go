package temporalx

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/pool"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
)

const (
	// runsRecalled bounds the search for a pool's last run that knew its state.
	runsRecalled = 20
	pausedUnread = "its last workflow was ended, and may have been paused, but its state cannot be read"
)

// OpenRecoveries is a query for ListRuns.
const OpenRecoveries = "WorkflowType = '" + api.RecoveryWorkflow + "' AND ExecutionStatus = 'Running'"

// ListRuns returns up to limit runs that match a query, the latest to start first. A list may be a moment behind.
func ListRuns(ctx context.Context, temporal client.Client, query string, limit int) (runs []*workflowpb.WorkflowExecutionInfo, _ error) {
	page := &workflowservice.ListWorkflowExecutionsRequest{Query: query, PageSize: 500}
	for more := true; more && len(runs) < limit; more = len(page.GetNextPageToken()) > 0 {
		answer, err := temporal.ListWorkflow(ctx, page)
		if err != nil {
			return nil, fmt.Errorf("listing workflows with %s: %w", query, err)
		}
		runs, page.NextPageToken = append(runs, answer.GetExecutions()...), answer.GetNextPageToken()
	}
	slices.SortFunc(runs, func(a, b *workflowpb.WorkflowExecutionInfo) int {
		return b.GetStartTime().AsTime().Compare(a.GetStartTime().AsTime())
	})
	return runs[:min(len(runs), limit)], nil
}

// ListPools returns the latest run, open or not, of each pool that Temporal knows, by the pool's name.
func ListPools(ctx context.Context, temporal client.Client) (map[string]*workflowpb.WorkflowExecutionInfo, error) {
	const limit = 10000
	runs, err := ListRuns(ctx, temporal, fmt.Sprintf("WorkflowType = %q AND ExecutionStatus != 'ContinuedAsNew'", contract.PoolWorkflow), limit)
	latest := map[string]*workflowpb.WorkflowExecutionInfo{}
	for _, run := range runs {
		if name, ours := strings.CutPrefix(run.GetExecution().GetWorkflowId(), contract.PoolID("")); ours && latest[name] == nil {
			latest[name] = run
		}
	}
	return latest, err
}

// PoolState returns what a pool remembers, also if its workflow was ended.
func PoolState(ctx context.Context, temporal client.Client, name string) (pool.State, error) {
	latest, err := Describe(ctx, temporal, contract.PoolID(name), "")
	if err = IgnoreNotFound(err); err != nil {
		return pool.State{Name: name}, err
	}
	if latest == nil {
		return newPool(ctx, temporal, name)
	}
	state, err := stateOfRun(ctx, temporal, name, latest)
	if err != nil || !state.Rebuilding {
		return state, err
	}
	before, err := PoolStateBefore(ctx, temporal, name, latest.GetExecution().GetRunId())
	state.Restore(contract.PoolState(before))
	return state, err
}

// PoolStateBefore returns what a pool remembered before that run, which is its latest. It is a new pool's if Temporal has no earlier one.
func PoolStateBefore(ctx context.Context, temporal client.Client, name, run string) (pool.State, error) {
	runs, err := ListRuns(ctx, temporal, fmt.Sprintf("WorkflowId = %q", contract.PoolID(name)), runsRecalled)
	if err != nil {
		return pool.State{}, err
	}
	return recall(ctx, temporal, name, slices.DeleteFunc(runs, func(r *workflowpb.WorkflowExecutionInfo) bool { return r.GetExecution().GetRunId() == run }))
}

// recall goes back through the runs that were ended before they had rebuilt their state.
func recall(ctx context.Context, temporal client.Client, name string, runs []*workflowpb.WorkflowExecutionInfo) (pool.State, error) {
	if len(runs) == 0 {
		return newPool(ctx, temporal, name)
	}
	state, err := stateOfRun(ctx, temporal, name, runs[0])
	if err != nil || !state.Rebuilding {
		return state, err
	}
	before, err := recall(ctx, temporal, name, runs[1:])
	state.Restore(contract.PoolState(before))
	return state, err
}

// stateOfRun also works on a closed run, which a worker replays.
func stateOfRun(ctx context.Context, temporal client.Client, name string, run *workflowpb.WorkflowExecutionInfo) (pool.State, error) {
	state := pool.State{Name: name}
	answer, err := queryIfChanged(ctx, temporal, run, contract.QueryPoolState)
	_, gone := errors.AsType[*serviceerror.NotFound](err)
	_, neverRan := errors.AsType[*serviceerror.WorkflowNotReady](err)
	closed := run.GetCloseTime() != nil
	switch {
	case err == nil:
		err = answer.Get(&state)
	case gone:
		return pool.State{Name: name, Rebuilding: true}, nil
	case closed && neverRan:
		state.Rebuilding, err = true, nil
	case closed && IsUnanswerable(err):
		state.Paused, err = pausedUnread, nil
	}
	if err == nil && closed {
		err = applyUnhandled(ctx, temporal, &state, run.GetExecution().GetRunId())
	}
	if err != nil {
		return state, fmt.Errorf("asking pool %s: %w", name, err)
	}
	return state, nil
}

// applyUnhandled adds the signals that a run got after its last task. A replay leaves them out.
func applyUnhandled(ctx context.Context, temporal client.Client, state *pool.State, run string) error {
	var unhandled []*historypb.HistoryEvent
	for events := temporal.GetWorkflowHistory(ctx, contract.PoolID(state.Name), run, false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		if err != nil {
			return IgnoreNotFound(err)
		}
		if unhandled = append(unhandled, event); event.GetEventType() == enumspb.EVENT_TYPE_WORKFLOW_TASK_COMPLETED {
			unhandled = nil
		}
	}
	for _, event := range unhandled {
		switch signal := event.GetWorkflowExecutionSignaledEventAttributes(); signal.GetSignalName() {
		case api.SignalPause:
			state.Pause(actionOf(api.ActionPause, event))
		case api.SignalResume:
			state.Resume(actionOf(api.ActionResume, event))
		case contract.SignalJoin:
			var ticket contract.Ticket
			if converter.GetDefaultDataConverter().FromPayloads(signal.GetInput(), &ticket) == nil && ticket.Run != "" {
				state.Join(ticket, event.GetEventTime().AsTime())
			}
		}
	}
	return nil
}

// actionOf is zero for a signal that has no intent.
func actionOf(kind api.ActionKind, signal *historypb.HistoryEvent) api.Action {
	var intent api.Intent
	_ = converter.GetDefaultDataConverter().FromPayloads(signal.GetWorkflowExecutionSignaledEventAttributes().GetInput(), &intent) // it acts all the same
	if intent = request.CleanIntent(intent); intent == (api.Intent{}) {
		return api.Action{}
	}
	return api.Action{Kind: kind, Intent: intent, At: signal.GetEventTime().AsTime()}
}

// IsUnanswerable reports whether a query failed because its workflow cannot run, so that asking again is no help.
func IsUnanswerable(err error) bool {
	_, failed := errors.AsType[*serviceerror.QueryFailed](err)
	_, stuck := errors.AsType[*serviceerror.WorkflowNotReady](err)
	return failed || stuck
}
