package starter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

const (
	dialTimeout = 10 * time.Second
	// runAndWaitTimeout outlasts the wait for a missing agent.
	runAndWaitTimeout = 90 * time.Second
)

// remote is one command's connection to Temporal.
type remote struct {
	client.Client
	address, namespace string
	workers            *presence
}

// connected wraps a command that needs Temporal.
func connected(run func(cmd *cobra.Command, r remote, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		r, err := dial(cmd.Context())
		if err != nil {
			return err
		}
		defer r.Close()
		return run(cmd, r, args)
	}
}

func dial(ctx context.Context) (remote, error) {
	options, err := temporalx.Options(slog.New(slog.DiscardHandler))
	if err != nil {
		return remote{}, err
	}
	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	c, err := client.DialContext(dialing, options)
	if err != nil {
		return remote{}, fmt.Errorf("cannot reach Temporal at %s (see --address, --profile or TEMPORAL_ADDRESS): %w", options.HostPort, err)
	}
	return remote{Client: c, address: options.HostPort, namespace: options.Namespace}.afresh(ctx), nil
}

// startWorkflow starts a workflow, unless no worker would run it: it would wait, and then act at a time that nobody expects.
func (r remote) startWorkflow(ctx context.Context, options client.StartWorkflowOptions, workflow string, input any) (client.WorkflowRun, error) {
	if polled, err := r.isPolled(ctx); err != nil {
		return nil, fmt.Errorf("looking for a worker: %w", err)
	} else if !polled {
		return nil, fmt.Errorf("no worker polls namespace %s at %s: %s", r.namespace, r.address, startAWorker)
	}
	options.TaskQueue, options.WorkflowExecutionErrorWhenAlreadyStarted = api.TaskQueue, true
	run, err := r.ExecuteWorkflow(ctx, options, workflow, input)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", options.ID, err)
	}
	return run, nil
}

// runAndWait runs a short workflow, and waits for its answer.
func (r remote) runAndWait(ctx context.Context, workflow, id string, input, answer any) error {
	return r.runAndWaitWithMemo(ctx, workflow, id, nil, input, answer)
}

func (r remote) runAndWaitWithMemo(ctx context.Context, workflow, id string, memo map[string]any, input, answer any) error {
	run, err := r.startWorkflow(ctx, client.StartWorkflowOptions{ID: uniqueID(id), WorkflowExecutionTimeout: runAndWaitTimeout, Memo: memo}, workflow, input)
	if err != nil {
		return err
	}
	return plainError(run.Get(ctx, answer))
}

// query reads a workflow's answer into value. It fails early when no worker runs.
func (r remote) query(ctx context.Context, id, run, query string, value any) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return r.viaWorker(ctx, func(ctx context.Context) error {
		answer, err := r.QueryWorkflow(ctx, id, run, query)
		if err != nil {
			return err
		}
		return answer.Get(value)
	})
}

// plainError strips Temporal's wrapping from a workflow's own error.
func plainError(err error) error {
	if cause, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return errors.New(cause.Message())
	}
	return err
}

func uniqueID(parts ...string) string {
	return strings.Join(append(parts, time.Now().UTC().Format("0102-150405"), rand.String(4)), "-")
}
