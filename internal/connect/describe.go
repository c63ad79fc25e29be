package connect

import (
	"context"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"
)

// Describe returns what Temporal knows of a run, or of a workflow's latest. Its getters also work on nil.
func Describe(ctx context.Context, temporal client.Client, workflowID, run string) (*workflowpb.WorkflowExecutionInfo, error) {
	described, err := temporal.DescribeWorkflow(ctx, workflowID, run)
	if err != nil {
		return nil, err
	}
	return described.RawResponse.GetWorkflowExecutionInfo(), nil
}
