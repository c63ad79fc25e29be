package starter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/converter"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

func cancelCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cancel NODE|WORKFLOW-ID|--all", Short: "Stop a recovery and undo it; a running reset finishes first", ValidArgsFunction: completeRunning}
	cmd.Long = cmd.Short + ".\nFor a suspect node that waits for another try, give up its faults and lift its fence."
	all, intent := addAllFlag(cmd, "node or workflow ID", "every rollout, every recovery and every fault that waits; it needs no worker"), addReasonFlag(cmd)
	cmd.RunE = connected(func(cmd *cobra.Command, r remote, args []string) error {
		if *all {
			return r.cancelAll(cmd, *intent)
		}
		return r.cancelOne(cmd, args[0], *intent)
	})
	return cmd
}

func approveCommand() *cobra.Command {
	return signalCommand(api.SignalApprove, "Let a recovery pass its approval gate", func(intent api.Intent) (any, error) { return intent, nil })
}

func forceCommand() *cobra.Command {
	var force api.Force
	cmd := signalCommand(api.SignalForce, "Delete the pods that budgets protect, and still wait for them to go", func(intent api.Intent) (any, error) {
		return withIntentBeside(force, intent)
	})
	cmd.Flags().BoolVar(&force.Now, "now", false, "also stop waiting for pods and claims; host processes still block")
	return cmd
}

// withIntentBeside keeps the intent out of the payload's JSON, or a worker of an earlier release would ignore the force.
func withIntentBeside(force api.Force, intent api.Intent) (converter.RawValue, error) {
	payload, err := converter.GetDefaultDataConverter().ToPayload(force)
	if err == nil {
		payload.Metadata[contract.KeyIntent], err = json.Marshal(intent)
	}
	return converter.NewRawValue(payload), err
}

func signalCommand(signal, short string, payloadOf func(api.Intent) (any, error)) *cobra.Command {
	cmd := &cobra.Command{Use: signal + " NODE|WORKFLOW-ID", Short: short, Args: cobra.ExactArgs(1), ValidArgsFunction: completeRunning}
	intent := addReasonFlag(cmd)
	cmd.RunE = connected(func(cmd *cobra.Command, r remote, args []string) error {
		payload, err := payloadOf(*intent)
		if err != nil {
			return err
		}
		target, err := r.target(cmd.Context(), args[0], signal)
		if err != nil {
			return err
		}
		if err := r.send(cmd.Context(), target.id(), target.run(), signal, payload); err != nil {
			return err
		}
		return r.printSent(cmd, target.id(), signal)
	})
	return cmd
}

func (r remote) send(ctx context.Context, id, run, signal string, payload any) error {
	if err := r.SignalWorkflow(ctx, id, run, signal, payload); err != nil {
		return fmt.Errorf("sending %s to %s: %w", signal, sanitize(id), err)
	}
	return nil
}

func (r remote) printSent(cmd *cobra.Command, id, signal string) error {
	defer r.warnIfDeferred(cmd)
	return emit(cmd, map[string]string{"workflowId": id, "signal": signal}, fmt.Sprintf("Sent %s to %s\n", signal, sanitize(id)))
}

func (r remote) cancelOne(cmd *cobra.Command, name string, intent api.Intent) error {
	target, err := r.target(cmd.Context(), name, api.SignalCancel)
	if err != nil {
		return r.dismissFaults(cmd, name, intent, err)
	}
	if err := r.send(cmd.Context(), target.id(), target.run(), api.SignalCancel, intent); err != nil {
		return err
	}
	// For a node, the faults that wait behind its rule's recovery go too, or the fence would stay.
	if node := target.summary().Node; name != target.id() && contract.RuleOfRecovery(node, target.id()) != "" {
		if err := r.giveUpFaults(cmd.Context(), node, intent); err != nil {
			return err
		}
	}
	return r.printSent(cmd, target.id(), api.SignalCancel)
}

// dismissFaults cancels the faults of a node that has no recovery running. With none it returns noRecovery.
func (r remote) dismissFaults(cmd *cobra.Command, name string, intent api.Intent, noRecovery error) error {
	node, err := request.NodeName(name)
	if err != nil {
		return noRecovery
	}
	state, err := r.faultState(cmd.Context(), node)
	if errors.Is(err, errNoWorker) {
		return fmt.Errorf("%w. Whether faults wait on it is not known: %w", noRecovery, err)
	}
	if err != nil || len(state.Open) > 0 || !hasWaitingFaults(state) {
		return noRecovery
	}
	if err := r.giveUpFaults(cmd.Context(), node, intent); err != nil {
		return err
	}
	return emit(cmd, map[string]string{"workflowId": contract.FaultsID(node), "signal": api.SignalCancel},
		fmt.Sprintf("Gave up the faults of %s. Its fence is lifted, and no GPU was reset\n", node))
}

func (r remote) faultState(ctx context.Context, node string) (state contract.FaultState, _ error) {
	err := r.query(ctx, contract.FaultsID(node), "", contract.QueryFaultState, &state)
	return state, err
}

func hasWaitingFaults(state contract.FaultState) bool {
	return len(state.Inbox)+len(state.Pending)+len(state.Fence.Causes) > 0
}

func (r remote) giveUpFaults(ctx context.Context, node string, intent api.Intent) error {
	if err := temporalx.SignalFaults(ctx, r, node, contract.SignalLook, contract.Look{Dismiss: true, Cancel: &intent}); err != nil {
		return fmt.Errorf("giving up the faults of %s: %w", node, err)
	}
	return nil
}

// target picks the one running recovery that a signal is meant for, and does not guess.
func (r remote) target(ctx context.Context, name, signal string) (execution, error) {
	found, holdsNode, err := r.find(ctx, name)
	if err != nil {
		return execution{}, err
	}
	if !found[0].open() {
		return execution{}, fmt.Errorf("%s has ended: %s", sanitize(found[0].id()), found[0].summary().Phase)
	}
	if signal == api.SignalApprove {
		// An approval that waited for a worker could pass a gate that nobody has seen.
		if err := r.missingWorker(); err != nil {
			return execution{}, fmt.Errorf("nothing was approved: %w", err)
		}
		found = slices.DeleteFunc(found, func(e execution) bool { return r.status(ctx, e).Phase != api.PhaseAwaitingApproval })
		if holdsNode = false; len(found) == 0 {
			return execution{}, fmt.Errorf("no recovery of %s is awaiting approval", sanitize(name))
		}
	}
	if len(found) > 1 && !holdsNode {
		ids := text.Map(found, func(e execution) string { return sanitize(e.id()) })
		return execution{}, fmt.Errorf("several recoveries of %s are waiting; name one: %s", name, text.List(ids, 10))
	}
	return found[0], nil
}
