package starter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// queryTimeout outlasts Temporal's wait for a worker that has just died.
const queryTimeout = 8 * time.Second

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status [NODE|WORKFLOW-ID]", Short: "Show the nodes that need attention, a node's state, or where a recovery stands",
		Long: "With no name, show every node that is suspect, waiting, recovering, quarantined or handed over, and each paused pool.\n" +
			"With a node, show its present state and then its latest recovery. With a workflow ID, show that recovery.",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: completeNodes,
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "follow the recovery to its end, and exit with 0 only if it recovered")
	cmd.RunE = connected(func(cmd *cobra.Command, r remote, args []string) error {
		switch {
		case len(args) == 0 && *follow:
			return errors.New("--follow needs a node or a workflow ID")
		case len(args) == 0:
			return r.showFleet(cmd)
		case !*follow:
			return r.showNamed(cmd, args[0])
		}
		if e, err := r.describe(cmd.Context(), args[0], ""); err == nil && e.isShadow() {
			return r.follow(cmd, e.id(), e.run())
		}
		found, _, err := r.find(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return r.follow(cmd, found[0].id(), found[0].run())
	})
	return cmd
}

// showNamed takes the name for a recovery's workflow ID, and else for a node's.
func (r remote) showNamed(cmd *cobra.Command, name string) error {
	e, err := r.describe(cmd.Context(), name, "")
	if err != nil {
		return err
	}
	if e.GetType().GetName() == api.RecoveryWorkflow || e.isShadow() {
		status := r.status(cmd.Context(), e)
		status.NoWorker = r.warnIfNoWorker(cmd)
		shown := status
		if releaseAdvice.MatchString(status.Message) {
			node, _ := r.nodeState(cmd.Context(), status.Node)
			shown.Message = advised(status.Message, node)
		}
		return emit(cmd, status, statusText(shown, time.Now()))
	}
	node, err := request.NodeName(name)
	if err != nil {
		return r.unknownName(cmd.Context(), name)
	}
	return r.showNode(cmd, node)
}

func (r remote) unknownName(ctx context.Context, name string) error {
	return fmt.Errorf("no recovery has the workflow ID or the node %.64q, and no managed node has that name%s", name, r.seeList(ctx))
}

// status falls back on what Temporal knows when the recovery does not answer. A closed one needs no worker.
func (r remote) status(ctx context.Context, e execution) (status api.Status) {
	asking, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if !e.open() {
		if status, err := r.result(asking, e.id(), e.run()); err == nil {
			return status
		}
		return e.summary()
	}
	err := r.viaWorker(asking, func(ctx context.Context) (err error) {
		status, err = temporalx.Status(ctx, r, e.id(), e.run())
		return err
	})
	if err != nil {
		return r.lastKnown(ctx, e, err)
	}
	return status
}

// result waits for the status that a recovery leaves when it ends by itself.
func (r remote) result(ctx context.Context, id, run string) (status api.Status, err error) {
	_, err = temporalx.StatusFromError(r.GetWorkflow(ctx, id, run).Get(ctx, &status), &status)
	return status, err
}
