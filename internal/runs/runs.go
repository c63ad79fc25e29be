// Package runs asks Temporal about the product's workflows, and signals them.
package runs

import (
	"context"
	"errors"

	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
)

// Describe returns what Temporal knows of a run, or of a workflow's latest. Its getters also work on nil.
func Describe(ctx context.Context, temporal client.Client, workflowID, run string) (*workflowpb.WorkflowExecutionInfo, error) {
	described, err := temporal.DescribeWorkflow(ctx, workflowID, run)
	if err != nil {
		return nil, err
	}
	return described.RawResponse.GetWorkflowExecutionInfo(), nil
}

// IsOpen reports whether a run is still running. One that Temporal does not know is not.
func IsOpen(ctx context.Context, temporal client.Client, workflowID, run string) (bool, error) {
	info, err := Describe(ctx, temporal, workflowID, run)
	return info != nil && info.GetCloseTime() == nil, UnlessUnknown(err)
}

// IsOwnerOpen is IsOpen for the run that has marked a node. A bare taint names no workflow, so its run is unknown.
func IsOwnerOpen(ctx context.Context, temporal client.Client, owner marks.Owner) (bool, error) {
	if owner.WorkflowID == "" {
		return false, nil
	}
	return IsOpen(ctx, temporal, owner.WorkflowID, owner.Run)
}

// UnlessUnknown drops the errors that say that there is no such run. An ID that is not a UUID is one.
func UnlessUnknown(err error) error {
	_, missing := errors.AsType[*serviceerror.NotFound](err)
	_, malformed := errors.AsType[*serviceerror.InvalidArgument](err)
	if missing || malformed {
		return nil
	}
	return err
}

// Status queries a recovery.
func Status(ctx context.Context, temporal client.Client, workflowID, run string) (status api.Status, err error) {
	answer, err := temporal.QueryWorkflow(ctx, workflowID, run, api.QueryStatus)
	if err == nil {
		err = answer.Get(&status)
	}
	return status, err
}
