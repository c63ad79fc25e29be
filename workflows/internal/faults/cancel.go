package faults

import (
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/audit"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// noteCancel asks for the change anew each time, since a worker of an earlier release may have taken this run's last cancel.
func (h *handler) noteCancel(ctx workflow.Context, look contract.Look) {
	if look.Cancel == nil || !h.Dismiss {
		return
	}
	if h.cancels++; step.HasChange(ctx, fmt.Sprint("cancel-", h.cancels)) {
		h.NoteCancel(*look.Cancel, h.awaitingView)
	}
}

// recordCancel says who gave up faults that waited, since there is no recovery that would.
func (h *handler) recordCancel(ctx workflow.Context) {
	done := h.TakeCancel()
	h.actions.Write(ctx, contract.ActionNote{
		Action: audit.New(ctx, api.ActionCancel, done.Intent), Target: contract.OnNode, Name: h.Node, Node: h.Node, GPUs: done.GPUs,
	})
}
