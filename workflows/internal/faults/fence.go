package faults

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// fenceTimeout keeps a fence that cannot be written from holding up the recovery.
const fenceTimeout = 30 * time.Second

// fence brings the node's fence into line with the faults that have no answer yet.
func (h *handler) fence(ctx workflow.Context, view contract.FaultView) {
	fence, changed := h.Refence(view)
	if !changed {
		return
	}
	summary := "Fence " + h.Node
	if len(fence.Causes) == 0 {
		summary = "Lift the fence of " + h.Node
	}
	if err := step.Start(ctx, step.OnCluster(summary, fenceTimeout), step.Cluster.FenceNode, contract.FenceInput{Owner: h.self(ctx), Fence: fence}).Get(ctx, nil); err != nil {
		workflow.GetLogger(ctx).Warn("The fence was not written, and is tried again", "node", h.Node, "error", err)
		h.Fence, h.changed = contract.Fence{}, true
	}
}

// withdraw tells the recoveries that have lost their cause.
func (h *handler) withdraw(ctx workflow.Context) {
	for _, w := range h.TakeWithdrawals() {
		_ = workflow.SignalExternalWorkflow(ctx, w.Owner.WorkflowID, w.Owner.Run, contract.SignalWithdraw, whyWithdrawn[w.Why]).Get(ctx, nil) // it may have closed
		if w.Why == triage.Covered {
			// The key is StandDown's, which may get there first.
			h.record(ctx, contract.FaultEvent{Event: contract.Event{
				Key: w.Owner.Run + " ", Reason: "GPURecoveryNotNeeded", Message: "Workflow " + w.Owner.WorkflowID + " is canceled, since " + whyWithdrawn[w.Why],
			}})
		}
	}
}

var whyWithdrawn = map[triage.Action]string{
	triage.Cleared:   "its fault has cleared",
	triage.Covered:   "another recovery reset the GPU while it waited",
	triage.OptedOut:  "the node has the label " + api.LabelOptOut,
	triage.Shadowed:  "its rule is now in shadow mode",
	triage.Dismissed: "an operator canceled it, or released the node",
}
