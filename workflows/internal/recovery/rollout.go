package recovery

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/pool"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// joinRollout reads what a rollout has to say to its recovery. That is in a memo, where no request can put it.
func (r *recovery) joinRollout(ctx workflow.Context) {
	if !r.status.Planned {
		return
	}
	var part contract.RolloutPart
	memo := workflow.GetInfo(ctx).Memo.GetFields()[contract.MemoRollout]
	if memo != nil && converter.GetDefaultDataConverter().FromPayload(memo, &part) == nil && step.HasChange(ctx, "part-of-rollout") {
		r.part, r.approvedAll, r.rolloutApproval = &part, part.Approved, part.Approval
	}
	step.OnSignal(ctx, contract.SignalApproveAll, "Sent by the recovery's rollout, once that is approved.", func(ctx workflow.Context, payload converter.RawValue) {
		if step.HasChange(ctx, "approve-all") {
			r.approved, r.approvedAll = true, true
			_ = converter.GetDefaultDataConverter().FromPayload(payload.Payload(), &r.rolloutApproval) // it approves all the same
		}
	})
}

func (r *recovery) together() contract.Together {
	if r.part == nil {
		return contract.Together{}
	}
	return r.part.Together
}

// passFirstGate gives a rollout's approver until after the pool's window has opened, since nothing could begin before.
func (r *recovery) passFirstGate(ctx workflow.Context, method api.Method) error {
	if r.part == nil {
		return r.awaitApproval(ctx, method)
	}
	limits, err := pool.Measure(ctx, r.settings.Pool)
	if err != nil {
		return err
	}
	return r.awaitRolloutsApproval(ctx, method, max(0, limits.OpensAt.Sub(workflow.Now(ctx))))
}

// passEscalation is the gate further up a ladder.
func (r *recovery) passEscalation(ctx workflow.Context, method api.Method) error {
	switch {
	case r.approvedAll:
		r.noteRolloutsApproval(ctx, method)
		return nil
	case r.part == nil || !r.needsApproval(method) || method == r.methods()[0]:
		return r.approveEscalation(ctx, method)
	}
	r.approved = false // the node's own approval was for something else
	return r.awaitRolloutsApproval(ctx, method, 0)
}

// awaitRolloutsApproval leaves the notification to the rollout, which sends one for all its nodes.
func (r *recovery) awaitRolloutsApproval(ctx workflow.Context, method api.Method, untilWindow time.Duration) error {
	if r.approved {
		r.noteRolloutsApproval(ctx, method)
		return nil
	}
	node, rollout, expiry := r.owner.Node, workflow.GetInfo(ctx).ParentWorkflowExecution.ID, untilWindow+r.settings.Approval.ExpiryInForce()
	gate := contract.Gate{Node: node, Method: method, Expires: workflow.Now(ctx).Add(expiry).UTC(), Work: new(r.status.Work)}
	waiting := api.Blocker{
		Kind: api.BlockerApproval, Name: string(method), Reason: "needs an operator's approval by " + gate.Expires.Format(time.RFC3339),
		Hint: fmt.Sprintf("gpu-recovery rollout approve %s, or for this node alone gpu-recovery approve %s", rollout, node),
	}
	r.drain.publishWaits(ctx)
	r.enter(ctx, api.PhaseAwaitingApproval, "")
	r.show(ctx, blocker.Of(waiting))
	defer r.endSteps(ctx)
	if workflow.SignalExternalWorkflow(ctx, rollout, "", contract.SignalGate, gate).Get(ctx, nil) != nil && ctx.Err() == nil {
		return r.awaitApproval(ctx, method) // the rollout was terminated, so nobody else would ask
	}
	r.announce(ctx, "", contract.Event{
		Key: "approve " + string(method), Reason: "GPURecoveryAwaitingApproval", Warning: true,
		Message: fmt.Sprintf("Method %s on %s %s: %s", method, text.List(r.status.GPUs, 4), waiting.Reason, waiting.Hint),
	})
	approved, err := step.AwaitFor(ctx, expiry, "Approval expires", func() bool { return r.approved })
	switch {
	case err != nil:
		return err
	case !approved:
		return step.Fail(api.ErrorApprovalExpired, "method %s was not approved by %s", method, gate.Expires.Format(time.RFC3339))
	case !r.approvedAll:
		workflow.SignalExternalWorkflow(ctx, rollout, "", contract.SignalGate, contract.Gate{Node: node})
	}
	r.noteRolloutsApproval(ctx, method)
	return nil
}

func (r *recovery) noteRolloutsApproval(ctx workflow.Context, method api.Method) {
	if r.needsApproval(method) {
		r.notePassedOn(ctx, r.rolloutApproval)
	}
}

// taintWithGang holds the first eviction until the gang's other nodes are tainted too, or its new pods could land on one.
func (r *recovery) taintWithGang(ctx workflow.Context, planned gpu.PlannedMethod) error {
	if r.together().ID == "" || r.drain.tainted || planned.Method == api.MethodReflash {
		return nil
	}
	r.drain.aimAt(planned)
	if err := r.drain.taint(ctx); err != nil {
		return err
	}
	r.show(ctx, blocker.Of(api.Blocker{
		Kind: api.BlockerPool, Name: r.settings.Pool, Reason: "the other nodes of a gang are being tainted", Hint: "That is given a minute at most.",
	}))
	input := contract.JoinInput{Pool: r.settings.Pool, Ticket: r.ticket()}
	return r.drain.write(ctx, step.OnCluster("Wait for the taints on the gang's other nodes", 0), step.Cluster.AwaitGangTaints, input, nil)
}
