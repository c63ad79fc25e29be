package recovery

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/shadow"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

const (
	// turnTimeout is short: the plan is worth having without the pool's word.
	turnTimeout = 20 * time.Second
	// maxShadowPods is more than a kubelet runs, by default.
	maxShadowPods = 250
)

// Shadow is the GPURecoveryShadow workflow. It takes only the steps that read, and completes also where the recovery would have failed.
func Shadow(ctx workflow.Context, input json.RawMessage) (api.Status, error) {
	var in contract.ShadowInput
	if err := request.Decode(input, &in); err != nil {
		return api.Status{}, step.BadInput(err)
	}
	r := newRecovery(ctx)
	r.status.Rule, r.status.Shadow = in.Rule, &api.Shadow{}
	if err := r.admit(ctx, in.Request); err != nil {
		return api.Status{}, err
	}
	ctx, cancel := workflow.WithCancel(ctx)
	step.OnSignal(ctx, api.SignalCancel, "Stop. There is nothing to undo.", func(workflow.Context, converter.RawValue) { cancel() })
	if err := workflow.SetQueryHandler(ctx, api.QueryStatus, func() (api.Status, error) { return r.status, nil }); err != nil {
		return r.status, err
	}

	would, err := r.foresee(ctx, in)
	if ctx.Err() != nil {
		r.endShadow(ctx, api.PhaseCanceled, api.Shadow{})
		return r.status, temporal.NewCanceledError(r.status)
	}
	if err != nil {
		would, r.status.Work = api.Shadow{Outcome: api.WouldFail, Why: step.MessageOf(err), Blockers: r.finalReport.Blockers}, api.Work{}
	}
	would.Fence = in.Fence
	for i := range would.Blockers {
		would.Blockers[i].Hint = "" // there is no recovery to force or approve
	}
	r.endShadow(ctx, api.PhaseShadowed, would)
	r.tellOfShadow(step.Uncancelled(ctx))
	return r.status, nil
}

// foresee follows the runbook as far as the first eviction.
func (r *recovery) foresee(ctx workflow.Context, in contract.ShadowInput) (would api.Shadow, err error) {
	if err := r.inspectNode(ctx); err != nil {
		return would, err
	}
	r.index(ctx,
		temporal.NewSearchAttributeKeyKeyword(api.SearchNode).ValueSet(r.owner.Node),
		temporal.NewSearchAttributeKeyKeyword(api.SearchPool).ValueSet(r.settings.Pool),
		temporal.NewSearchAttributeKeyKeyword(api.SearchPhase).ValueSet(string(r.status.Phase)))
	if in.OverLimit {
		r.status.Work = api.Work{} // running pods stay
		return api.Shadow{Outcome: api.WouldQuarantine, Why: r.status.Reason}, nil
	}
	if err := r.inspectGPUs(ctx); err != nil {
		return would, err
	}
	var plan api.Plan
	if rule := r.settings.Rule; r.ruleOnlyQuarantines() {
		would.Outcome, would.Why = api.WouldQuarantine, "rule "+rule.Name+" asks for a repair by hand: "+cmp.Or(rule.Message, r.status.Reason)
		plan, err = r.drain.planEmptying(ctx)
	} else {
		plan, err = r.planReset(ctx)
	}
	if err != nil {
		return would, err
	}
	would.Methods, would.Pause, would.Stop, would.Warnings = plan.Methods, plan.Pause, plan.Stop, plan.Warnings[:min(len(plan.Warnings), maxShadowPods)]
	would.Evictions, would.Evict = len(plan.Evict), plan.Evict[:min(len(plan.Evict), maxShadowPods)]
	// The pool and the plan both name a recovery that has the node.
	would.Blockers = slices.Compact(slices.Concat(r.foreseeGate(plan.Methods), r.foreseeTurn(ctx), plan.Blockers))
	if len(would.Blockers) > 0 {
		would.Outcome = cmp.Or(would.Outcome, api.WouldBlock)
	}
	would.Outcome = cmp.Or(would.Outcome, api.WouldReset)
	return would, nil
}

// foreseeGate gives the approval that the first method would wait for.
func (r *recovery) foreseeGate(ladder []api.Method) []api.Blocker {
	name, gated := "rule "+r.settings.Rule.Name, r.settings.Rule.Approve
	for _, method := range slices.Concat(r.methods()[:1], ladder[:min(len(ladder), 1)]) {
		if slices.Contains(r.settings.Approval.Methods, method) {
			name, gated = string(method), true
		}
	}
	if !gated {
		return nil
	}
	return []api.Blocker{{Kind: api.BlockerApproval, Name: name, Reason: "needs an operator's approval within " + text.Duration(r.settings.Approval.ExpiryInForce())}}
}

func (r *recovery) foreseeTurn(ctx workflow.Context) (blockers []api.Blocker) {
	input := contract.JoinInput{Pool: r.settings.Pool, Ticket: r.ticket()}
	if err := step.Start(ctx, step.OnCluster("Look at pool "+input.Pool, turnTimeout), step.Cluster.ForeseeTurn, input).Get(ctx, &blockers); err != nil {
		r.log(ctx).Warn("Whether the pool would have held the recovery back is not known", "error", err)
	}
	return blockers
}

// endShadow does not go through enter, which times the phases of real recoveries.
func (r *recovery) endShadow(ctx workflow.Context, phase api.Phase, would api.Shadow) {
	now := workflow.Now(ctx).UTC()
	r.status.Phase, r.status.PhaseSince, r.status.EndedAt = phase, now, now
	r.status.Message = fmt.Sprintf("Shadow mode, so nothing was changed. Rule %s %s", r.status.Rule, cmp.Or(shadow.Summary(would), "was not followed to its end"))
	r.index(ctx, temporal.NewSearchAttributeKeyKeyword(api.SearchPhase).ValueSet(string(phase)))
	r.describe(ctx)
	r.status.Shadow = shadow.Brief(would)
	r.summarize(ctx)
	r.status.Shadow = &would
}

func (r *recovery) tellOfShadow(ctx workflow.Context) {
	s := r.status
	workflow.GetMetricsHandler(ctx).WithTags(map[string]string{"outcome": string(s.Shadow.Outcome), "rule": s.Rule, "pool": s.Pool}).
		Counter(contract.MetricShadowRuns).Inc(1)
	input := contract.Announcement{
		Owner: r.owner, Notify: contract.NotifyShadow, Shadow: s.Shadow, Work: &s.Work,
		Event: contract.Event{Key: r.owner.Run, Message: s.Message + ". The fault: " + s.Reason},
	}
	if err := step.Start(ctx, step.OnCluster("Notify", time.Minute), step.Cluster.AnnounceShadow, input).Get(ctx, nil); err != nil {
		r.log(ctx).Warn("Nobody was notified of a shadow run", "error", err)
	}
}
