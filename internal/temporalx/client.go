// Package temporalx is the product's use of Temporal outside workflows: it connects, finds and signals runs, and wraps activities.
package temporalx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"go.temporal.io/sdk/temporal"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// Options reads TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE, TLS, the API key and profiles. Credentials in files may rotate.
func Options(logger *slog.Logger) (client.Options, error) {
	profile, err := loadProfile()
	options, invalid := profile.ToClientOptions(envconfig.ToClientOptionsRequest{})
	if err := cmp.Or(err, invalid); err != nil {
		return options, fmt.Errorf("reading Temporal's settings: %w", err)
	}
	followRotation(&options, profile, logger)
	options.HostPort = cmp.Or(options.HostPort, client.DefaultHostPort)
	options.Namespace = cmp.Or(options.Namespace, client.DefaultNamespace)
	return Tuned(options, 20*time.Second, logger), nil
}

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
	return info != nil && info.GetCloseTime() == nil, IgnoreNotFound(err)
}

// IsOwnerOpen is IsOpen for the run that has marked a node. A bare taint names no workflow, so its run is unknown.
func IsOwnerOpen(ctx context.Context, temporal client.Client, owner contract.Owner) (bool, error) {
	if owner.WorkflowID == "" {
		return false, nil
	}
	return IsOpen(ctx, temporal, owner.WorkflowID, owner.Run)
}

// IgnoreNotFound drops the errors that say that there is no such run. An ID that is not a UUID is one.
func IgnoreNotFound(err error) error {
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

// StatusFromError reads the status that a workflow left in its error, and that error's type.
// It returns the error unchanged when there is none, as after a terminate.
func StatusFromError(err error, status any) (kind string, _ error) {
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.HasDetails() {
		return failure.Type(), failure.Details(status)
	}
	if canceled, ok := errors.AsType[*temporal.CanceledError](err); ok && canceled.HasDetails() {
		return "", canceled.Details(status)
	}
	return "", err
}
