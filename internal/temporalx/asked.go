package temporalx

import (
	"context"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"k8s.io/utils/lru"
)

// answers has the latest answers of runs, which is more than there are pools.
var answers = lru.New(256)

// queryIfChanged asks a run only if its history has grown since it was last asked. Temporal Cloud bills each query.
// The description must be fresh, and the query must answer from nothing but the run's own state.
func queryIfChanged(ctx context.Context, temporal client.Client, run *workflowpb.WorkflowExecutionInfo, query string) (converter.EncodedValue, error) {
	type answered struct {
		events int64
		value  converter.EncodedValue
	}
	key := [2]string{run.GetExecution().GetRunId(), query}
	remembered, _ := answers.Get(key)
	if last, ok := remembered.(answered); ok && last.events > 0 && last.events == run.GetHistoryLength() {
		return last.value, nil
	}
	value, err := temporal.QueryWorkflow(ctx, run.GetExecution().GetWorkflowId(), run.GetExecution().GetRunId(), query)
	if err == nil {
		answers.Add(key, answered{run.GetHistoryLength(), value})
	}
	return value, err
}
