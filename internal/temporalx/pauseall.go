package temporalx

import (
	"context"
	"fmt"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/pool"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
)

// PauseNewPools has every pool that has no workflow yet count as paused, until ResumeNewPools. Neither needs a worker.
func PauseNewPools(ctx context.Context, temporal client.Client, pause api.Action) error {
	_, err := temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: contract.PauseAllID, TaskQueue: api.TaskQueue, StaticSummary: "All pools are paused", Memo: map[string]any{contract.MemoPause: pause},
		WorkflowIDConflictPolicy: enumspb.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING,
	}, contract.PauseAllWorkflow)
	return err
}

// ResumeNewPools ends PauseNewPools, if that is in force.
func ResumeNewPools(ctx context.Context, temporal client.Client) error {
	return IgnoreNotFound(temporal.TerminateWorkflow(ctx, contract.PauseAllID, "", "the pools were resumed"))
}

// newPool is the state of a pool that has never run.
func newPool(ctx context.Context, temporal client.Client, name string) (pool.State, error) {
	state := pool.State{Name: name}
	all, err := Describe(ctx, temporal, contract.PauseAllID, "")
	if err = IgnoreNotFound(err); err != nil {
		return state, fmt.Errorf("asking whether all pools are paused: %w", err)
	}
	if all != nil && all.GetCloseTime() == nil {
		var pause api.Action
		_ = converter.GetDefaultDataConverter().FromPayload(all.GetMemo().GetFields()[contract.MemoPause], &pause) // it pauses all the same
		pause.Intent = request.CleanIntent(pause.Intent)
		state.Pause(pause)
	}
	return state, nil
}
