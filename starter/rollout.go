package starter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"
	"golang.org/x/sync/errgroup"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/rollout"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

func rolloutCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rollout", Short: "Recover or reflash many nodes, within their pools' limits", Args: cobra.NoArgs, RunE: showHelp}
	cmd.AddCommand(
		rolloutStartCommand(), rolloutStatusCommand(), rolloutListCommand(),
		rolloutSignalCommand(api.SignalApprove, "Pass every approval gate of a rollout, now and later"),
		rolloutSignalCommand(api.SignalPause, "Begin on no more nodes; recoveries that have begun go on"),
		rolloutSignalCommand(api.SignalResume, "End a rollout's pause"),
		rolloutSignalCommand(api.SignalCancel, "Stop a rollout and cancel its recoveries; a running reset finishes first"),
	)
	return cmd
}

func rolloutStartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "start --selector LABELS --gpu ID...", Short: "Recover every selected node, and follow the progress",
		Long:    "Recover every selected node, and follow the progress. It exits with 0 only if all recovered.\nCtrl-C stops following; the rollout goes on.",
		Example: "  gpu-recovery rollout start --selector pool=training --gpu all --max-failures 2", Args: cobra.NoArgs,
	}
	read := addRecoveryFlags(cmd)
	selector := cmd.Flags().StringP("selector", "l", "", "label selector of the nodes, as kubectl takes it (required)")
	maxFailures := cmd.Flags().Int("max-failures", 1, "halt once this many nodes have failed")
	detach := cmd.Flags().Bool("detach", false, "return once the nodes are selected")
	dryRun := cmd.Flags().Bool("dry-run", false, "print the order and its cost, and change nothing")
	id := cmd.Flags().String("workflow-id", "", "the rollout's workflow ID (default: made from the time)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		each := read()
		input, err := rollout.Clean(api.Rollout{
			Selector: *selector, GPUs: each.GPUs, Method: each.Method, Reason: each.Reason, Drain: each.Drain, MaxFailures: *maxFailures,
		})
		if err != nil {
			return err
		}
		if *id == "" {
			*id = uniqueID("rollout")
		}
		return connected(func(cmd *cobra.Command, r remote, _ []string) error {
			if *dryRun {
				return r.planRollout(cmd, input)
			}
			summary := fmt.Sprintf("Rollout on %s (%s)", text.List(input.GPUs, 2), input.Method)
			if _, err := r.startWorkflow(cmd.Context(), client.StartWorkflowOptions{ID: *id, StaticSummary: summary}, api.RolloutWorkflow, input); err != nil {
				return err
			}
			return r.followRollout(cmd, *id, *detach)
		})(cmd, args)
	}
	return cmd
}

func rolloutStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status [WORKFLOW-ID]", Short: "Show how far a rollout is; by default the running one, or the latest", Args: cobra.MaximumNArgs(1), ValidArgsFunction: completeRollouts}
	follow := cmd.Flags().BoolP("follow", "f", false, "follow it to its end, and exit with 0 only if all nodes recovered")
	cmd.RunE = connected(func(cmd *cobra.Command, r remote, args []string) error {
		e, err := r.findRollout(cmd.Context(), args)
		if err != nil {
			return err
		}
		if *follow {
			return r.followRollout(cmd, e.id(), false)
		}
		status, err := r.rolloutStatus(cmd.Context(), e)
		if err != nil {
			return err
		}
		r.explainRunning(cmd.Context(), &status)
		return emit(cmd, status, rolloutText(status)+actionsText(status.Actions))
	})
	return cmd
}

func rolloutListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List rollouts: the running ones, then the latest", Args: cobra.NoArgs}
	limit := cmd.Flags().Int("limit", 20, "how many; 0 for all")
	cmd.RunE = connected(func(cmd *cobra.Command, r remote, _ []string) error {
		found, err := r.rollouts(cmd.Context(), *limit)
		if err != nil {
			return err
		}
		statuses := make([]api.RolloutStatus, len(found))
		var queries errgroup.Group
		queries.SetLimit(16)
		for i, e := range found {
			queries.Go(func() (err error) {
				statuses[i], err = r.rolloutStatus(cmd.Context(), e)
				return err
			})
		}
		if err := queries.Wait(); err != nil {
			return err
		}
		return emit(cmd, statuses, rolloutListText(statuses))
	})
	return cmd
}

func rolloutSignalCommand(signal, short string) *cobra.Command {
	cmd := &cobra.Command{Use: signal + " [WORKFLOW-ID]", Short: short, Args: cobra.MaximumNArgs(1), ValidArgsFunction: completeRollouts}
	intent := addReasonFlag(cmd)
	cmd.RunE = connected(func(cmd *cobra.Command, r remote, args []string) error {
		e, err := r.findRollout(cmd.Context(), args)
		if err != nil {
			return err
		}
		if !e.open() {
			return fmt.Errorf("rollout %s has ended", sanitize(e.id()))
		}
		if err := r.send(cmd.Context(), e.id(), "", signal, *intent); err != nil {
			return err
		}
		return r.printSent(cmd, e.id(), signal)
	})
	return cmd
}

// completeRollouts offers the running ones.
func completeRollouts(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return complete(cmd, args, typed, func(ctx context.Context, r remote) []string {
		found, _ := r.scan(ctx, openRollouts, filter{}) // then it offers none
		return text.Map(found, execution.id)
	})
}

const allRollouts = "WorkflowType = '" + api.RolloutWorkflow + "' AND ExecutionStatus != 'ContinuedAsNew'"

// rollouts lists the last run of each rollout.
func (r remote) rollouts(ctx context.Context, limit int) ([]execution, error) {
	found, err := r.scan(ctx, allRollouts, filter{limit: limit})
	// For a moment the list may have both a run and the one that it continued as.
	seen := map[string]bool{}
	return slices.DeleteFunc(found, func(e execution) bool {
		again := seen[e.id()]
		seen[e.id()] = true
		return again
	}), err
}

// findRollout returns the latest run of the rollout that is named; without a name, of the only running one or else the latest.
func (r remote) findRollout(ctx context.Context, args []string) (execution, error) {
	if len(args) == 0 {
		id, err := r.defaultRollout(ctx)
		if err != nil {
			return execution{}, err
		}
		args = []string{id}
	}
	e, err := r.describe(ctx, args[0], "")
	if err == nil && e.GetType().GetName() != api.RolloutWorkflow {
		err = fmt.Errorf("no rollout has the workflow ID %.64q", args[0])
		if some, _ := r.rollouts(ctx, 1); len(some) > 0 { // or else there is no hint
			err = fmt.Errorf("%w; see gpu-recovery rollout list", err)
		}
	}
	return e, err
}

func (r remote) defaultRollout(ctx context.Context) (string, error) {
	var found []execution
	var running []string
	// One that has only just started may be missing from the list.
	for began := time.Now(); len(running) == 0 && time.Since(began) < listLag; {
		var err error
		if found, err = r.rollouts(ctx, 50); err != nil {
			return "", err
		}
		for _, e := range found {
			if e.open() {
				running = append(running, e.id())
			}
		}
		if len(running) == 0 {
			time.Sleep(listLag / 10)
		}
	}
	switch {
	case len(found) == 0:
		return "", errors.New("there is no rollout")
	case len(running) > 1:
		return "", fmt.Errorf("several rollouts are running; name one: %s", sanitize(text.List(running, 10)))
	case len(running) == 1:
		return running[0], nil
	}
	return found[0].id(), nil
}
