package recovery

import (
	"encoding/json"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// Plan is the GPURecoveryPlan workflow. It inspects as a recovery would, and changes nothing.
func Plan(ctx workflow.Context, input json.RawMessage) (plan api.Plan, err error) {
	defer func() { err = step.Unwrapped(err) }()
	r := newRecovery(ctx)
	if err := r.accept(ctx, input); err != nil {
		return plan, err
	}
	if err := r.inspectNode(ctx); err != nil {
		return plan, err
	}
	r.searchable = false
	// What a holder would have the recovery refused for is shown among the blockers.
	if err := r.inspectGPUs(ctx); err != nil && (r.drain.review == nil || !r.drain.review.Refused) {
		return plan, err
	}
	return r.planReset(ctx)
}

// planReset follows the inspection.
func (r *recovery) planReset(ctx workflow.Context) (plan api.Plan, err error) {
	if len(r.inspection.Ladder) == 0 {
		return plan, step.Fail(api.ErrorBadInput, "rule %s resets nothing, so there is no plan to make", r.status.Rule)
	}
	if plan, err = r.drain.plan(ctx, r.inspection.Ladder[0]); err != nil {
		return plan, err
	}
	plan.Node, plan.GPUs, plan.Affected, plan.DrainTimeout = r.status.Node, r.status.GPUs, r.status.Affected, r.status.DrainTimeout
	for _, planned := range r.inspection.Ladder {
		plan.Methods = append(plan.Methods, planned.Method)
	}
	return plan, nil
}

// planEmptying says what empty would do, which pauses no client.
func (d *drainer) planEmptying(ctx workflow.Context) (plan api.Plan, err error) {
	d.job.Options.Scope = api.ScopeNode
	err = step.Start(ctx, step.OnCluster("Plan the drain", step.CommandTimeout), step.Cluster.PlanDrain, d.job).Get(ctx, &plan)
	plan.Pause = nil
	return plan, err
}

// plan says what clear would do, and what would block it.
func (d *drainer) plan(ctx workflow.Context, planned gpu.PlannedMethod) (api.Plan, error) {
	plan := api.Plan{Evict: []string{}, Stay: []api.Staying{}, Blockers: []api.Blocker{}}
	if d.aimAt(planned); planned.Method != api.MethodReflash {
		if err := d.listSpared(ctx); err != nil {
			return plan, err
		}
		holders := contract.HoldersInput{GPUs: d.job.Affected, Spared: d.spared}
		if err := step.Start(ctx, step.AskAgent(d.owner.Node, "Find holders"), step.Agent.AwaitHolders, holders).Get(ctx, &d.job.Holders); err != nil {
			return plan, err
		}
		if err := step.Start(ctx, step.OnCluster("Plan the drain", step.CommandTimeout), step.Cluster.PlanDrain, d.job).Get(ctx, &plan); err != nil {
			return plan, err
		}
	}
	if plan.Scope = d.job.Options.Scope; d.review != nil {
		plan.Blockers = append(d.review.Blockers(), plan.Blockers...)
	}
	return plan, nil
}
