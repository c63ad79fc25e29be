package starter

import (
	"fmt"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
)

func startCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "start NODE --gpu ID...",
		Short:   "Recover GPUs, and follow the recovery",
		Long:    "Recover GPUs, and follow the recovery. It exits with 0 only if they recovered.\nCtrl-C stops following; the recovery goes on.",
		Example: "  gpu-recovery start gpu-7 --gpu 0000:3b:00.0 --reason 'Xid 119'",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: completeNodes,
	}
	read := addRequestFlags(cmd)
	detach := cmd.Flags().Bool("detach", false, "return at once")
	id := cmd.Flags().String("workflow-id", "", "the recovery's workflow ID (default: made from the node's name)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req, err := read(args[0])
		if err != nil {
			return err
		}
		if *id == "" {
			*id = uniqueID("recover", req.Node)
		}
		return connected(func(cmd *cobra.Command, r remote, _ []string) error {
			// The memo lets the recovery be found by node before a worker has picked it up.
			summary := api.Status{WorkflowID: *id, Node: req.Node, GPUs: req.GPUs, Method: req.Method, Reason: req.Reason}
			options := client.StartWorkflowOptions{ID: *id, StaticSummary: request.Summary(req), Memo: map[string]any{contract.MemoSummary: summary}}
			run, err := r.startWorkflow(cmd.Context(), options, api.RecoveryWorkflow, req)
			if err != nil {
				return err
			}
			if *detach {
				return emit(cmd, map[string]string{"workflowId": run.GetID(), "runId": run.GetRunID(), "node": req.Node},
					fmt.Sprintf("Started %s\nTo follow it: gpu-recovery status --follow %s\n", run.GetID(), run.GetID()))
			}
			return r.follow(cmd, run.GetID(), run.GetRunID())
		})(cmd, args)
	}
	return cmd
}

func planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan NODE --gpu ID...",
		Short: "Show what a recovery would evict and what would block it; change nothing",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: completeNodes,
	}
	read := addRequestFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req, err := read(args[0])
		if err != nil {
			return err
		}
		return connected(func(cmd *cobra.Command, r remote, _ []string) error {
			var plan api.Plan
			if err := r.runAndWait(cmd.Context(), api.PlanWorkflow, "plan-"+req.Node, req, &plan); err != nil {
				return err
			}
			return emit(cmd, plan, planText(plan))
		})(cmd, args)
	}
	return cmd
}
