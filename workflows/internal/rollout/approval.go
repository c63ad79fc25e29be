package rollout

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/rollout"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

func takesApproval(ctx workflow.Context) bool { return step.HasChange(ctx, "approve-rollout") }

func (r *runner) onApprove(ctx workflow.Context, payload converter.RawValue) {
	if !takesApproval(ctx) {
		return
	}
	r.noteAction(ctx, api.ActionApprove, payload)
	for _, index := range r.Approve() {
		if isOrdered(ctx) {
			r.Pools[index].ReviewAt = workflow.Now(ctx)
		}
	}
	r.changed = true
}

func (r *runner) onGate(ctx workflow.Context, gate contract.Gate) {
	if !takesApproval(ctx) {
		return
	}
	work := gate.Work
	gate.Work = nil
	announce := r.NoteGate(gate)
	status := r.Status(r.id)
	if workflow.SetCurrentDetails(ctx, step.Markdown(status.Message)); !announce {
		return
	}
	announcement := contract.Announcement{
		Owner: contract.Owner{WorkflowID: r.id, Node: gate.Node}, Notify: contract.NotifyAwaitingApproval, Work: work, Event: contract.Event{
			Key: fmt.Sprint(workflow.GetInfo(ctx).FirstRunID, r.id, " approve ", gate.Method), Reason: "GPURolloutAwaitingApproval", Warning: true,
			Message: fmt.Sprintf("A rollout on %d node(s) (%s) has reached a gate, and %s", status.Nodes, r.Input.Selector, rollout.ApprovalNeeded(gate, r.id)),
		},
	}
	if r.Input.Reason != "" {
		announcement.Event.Message += ". Its reason: " + r.Input.Reason
	}
	announced := step.Start(step.Uncancelled(ctx), step.OnCluster("Ask for approval", time.Minute), step.Cluster.Announce, announcement)
	r.send(step.Uncancelled(ctx), announced, nil, func(error) {}) // the status shows the gate all the same
}

// passApproval gives the approval to the recoveries that were started before it, once their choice has been reviewed.
func (r *runner) passApproval(ctx workflow.Context) {
	if at := r.NextReview(); !at.IsZero() && !at.After(workflow.Now(ctx)) {
		return
	}
	if owners := r.TakeUnapproved(); len(owners) > 0 {
		sent := step.Start(ctx, step.OnCluster("Approve the recoveries", 0), step.Cluster.ApproveRecoveries, owners, r.ApprovedBy)
		r.send(ctx, sent, nil, func(error) {}) // it is retried until it succeeds
	}
}
