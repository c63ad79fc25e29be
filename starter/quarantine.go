package starter

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
)

const releasePoll = 2 * time.Second

func quarantineCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "quarantine NODE", Short: "Keep new work off a node until it is released",
		Long:    "Keep new work off a node until it is released. Running pods stay, and no agent is needed.",
		Example: "  gpu-recovery quarantine gpu-7 --gpu 0000:3b:00.0 --reason 'wrong results, ticket 4711'",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: completeNodes,
	}
	var order api.Quarantine
	intent := addReasonFlag(cmd)
	cmd.Flags().StringSliceVar(&order.GPUs, "gpu", nil, "PCI address or UUID of a GPU that is in doubt; may be repeated")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		order.Node, order.Reason = args[0], intent.Reason
		if order, err = request.CleanQuarantine(order); err != nil {
			return err
		}
		return connected(func(cmd *cobra.Command, r remote, _ []string) error {
			var q api.Quarantined
			if err := r.runAndWaitWithMemo(cmd.Context(), api.QuarantineWorkflow, "quarantine-"+order.Node, memoOf(*intent), order, &q); err != nil {
				return err
			}
			text := fmt.Sprintf("Quarantined %s. Its running pods stay.", q.Node)
			if q.Already {
				text = sanitize(request.Attributed(q.Node+" is already quarantined, since "+q.Since.Format(time.RFC3339), api.Intent{User: q.User, Reason: q.Reason}))
			}
			return emit(cmd, q, fmt.Sprintf("%s\nTo lift it: gpu-recovery release %s\n", text, q.Node))
		})(cmd, args)
	}
	return cmd
}

// memoOf carries an intent beside a workflow's input, where a worker of an earlier release would refuse it.
func memoOf(intent api.Intent) map[string]any { return map[string]any{contract.KeyIntent: intent} }

func releaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "release NODE", Short: "Check a node's GPUs, and lift its quarantine or fence",
		Long: "Run the agent's checks, and the policy's validation Job if there is one, and lift the node's quarantine or fence.\n" +
			"It exits with 1 if a check fails. If no agent answers, it releases the node unchecked, and says so.",
		Args: cobra.ExactArgs(1), ValidArgsFunction: completeNodes,
	}
	force := cmd.Flags().Bool("force", false, "release it without any check")
	intent := addReasonFlag(cmd)
	cmd.RunE = connected(func(cmd *cobra.Command, r remote, args []string) error {
		node, err := request.NodeName(args[0])
		if err != nil {
			return err
		}
		released, err := r.release(cmd, api.Release{Node: node, Force: *force}, *intent)
		if err != nil {
			return err
		}
		text := node + " is not quarantined\n"
		if released.Lifted {
			text = fmt.Sprintf("Released %s. It was held back because: %s\n", node, sanitize(released.Reason))
		}
		if released.Note != "" {
			text += "Checks: " + sanitize(released.Note) + "\n"
		}
		return emit(cmd, released, text)
	})
	return cmd
}

// release has no time limit, since a validation Job may be long. It ends the workflow if it gives up, or the node would come back when nobody expects it.
func (r remote) release(cmd *cobra.Command, order api.Release, intent api.Intent) (released api.Released, _ error) {
	run, err := r.startWorkflow(cmd.Context(), client.StartWorkflowOptions{ID: uniqueID("release", order.Node), Memo: memoOf(intent)}, api.ReleaseWorkflow, order)
	if err != nil {
		return released, err
	}
	ctx, giveUp := context.WithCancelCause(cmd.Context())
	defer giveUp(nil)
	go func() { giveUp(r.showSteps(ctx, cmd, run)) }()
	if err = run.Get(ctx, &released); err == nil || ctx.Err() == nil {
		return released, plainError(err)
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), dialTimeout)
	defer cancel()
	if err := r.TerminateWorkflow(last, run.GetID(), run.GetRunID(), "its command gave up"); err != nil {
		return released, fmt.Errorf("%w, and the release %s may still take effect: %w", context.Cause(ctx), run.GetID(), err)
	}
	return released, fmt.Errorf("the release was stopped: %w", context.Cause(ctx))
}

// showSteps prints what a release is waiting for, until the context ends or no worker answers any more.
func (r remote) showSteps(ctx context.Context, cmd *cobra.Command, run client.WorkflowRun) error {
	var shown string
	for answered := time.Now(); time.Since(answered) < runAndWaitTimeout; {
		if err := await.Sleep(ctx, releasePoll); err != nil {
			return err
		}
		var doing string
		asking, cancel := context.WithTimeout(ctx, dialTimeout)
		if answer, err := r.QueryWorkflow(asking, run.GetID(), run.GetRunID(), contract.QueryReleaseStep); err == nil && answer.Get(&doing) == nil {
			answered = time.Now()
		}
		cancel()
		if doing != "" && doing != shown {
			shown = doing
			cmd.PrintErrln(sanitize(doing))
		}
	}
	return fmt.Errorf("no worker has answered for %s", runAndWaitTimeout)
}
