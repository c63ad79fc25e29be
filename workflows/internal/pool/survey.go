package pool

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// policySkewPause keeps the pool from spinning while its workers have different policies.
const policySkewPause = time.Second

// smallPool is surveyed well within a local activity's time, at one request for each node.
const smallPool = 100

// reconcile reports whether the pool's state can be trusted for a grant. If not, it has
// taken a step towards that, and the pool must be measured again.
func (r *runner) reconcile(ctx workflow.Context, limits contract.PoolLimits) (trusted bool, err error) {
	// A measurement without a layout is from an earlier release. A pool may live for months, so it changes over within its run.
	if limits.Layout == "" || !step.HasChange(ctx, "survey-pool") {
		r.Rebuilding, r.Resumed = false, false
		return true, nil
	}
	if step.LetHandlersRun(ctx); r.Rebuilding || r.Resumed || r.Layout != limits.Layout || len(r.Inherited) > 0 && r.inheritedInDoubt {
		return false, r.survey(ctx, limits)
	}
	if nodes := r.Unplaced(); len(nodes) > 0 {
		if err := r.place(ctx, nodes); err != nil {
			return false, err
		}
		step.LetHandlersRun(ctx)
		return len(r.Unplaced()) == 0, nil
	}
	return true, nil
}

func (r *runner) survey(ctx workflow.Context, measured contract.PoolLimits) error {
	input := contract.SurveyInput{Pool: r.Name, Rebuild: r.Rebuilding, Resumed: r.Resumed, PausesOnly: !r.Rebuilding, Layout: r.Layout}
	r.surveying, r.inheritedInDoubt = true, false
	resumes := r.resumes
	survey, err := askSurvey(ctx, input, measured.Nodes)
	if err != nil {
		return err
	}
	if step.LetHandlersRun(ctx); input.Rebuild {
		r.Restore(survey.Before)
	}
	r.TakeSurvey(survey)
	for _, departure := range r.departedUnseen {
		r.Leave(departure)
	}
	r.surveying, r.departedUnseen, r.Resumed = false, nil, r.resumes != resumes
	for _, slot := range survey.Before.Slots {
		if r.Holds(slot) { // its grant may never have been sent
			r.queueAnswer(slot, contract.PoolAnswer{Granted: true})
		}
	}
	for _, open := range survey.Open {
		if !r.Queued(open) && !r.Holds(open) {
			r.queueAnswer(open, contract.PoolAnswer{Join: r.Name})
		}
	}
	if survey.Layout != measured.Layout {
		return workflow.Sleep(ctx, policySkewPause)
	}
	return nil
}

// askSurvey spares a small pool's first recovery a round trip. After a resume the survey signals other pools, which a task that may yet fail must not.
func askSurvey(ctx workflow.Context, input contract.SurveyInput, nodes int) (survey contract.PoolSurvey, err error) {
	const summary = "Find the slots and pauses of the pool's nodes"
	quick := input.Rebuild && !input.Resumed && nodes <= smallPool && step.HasChange(ctx, "survey-locally")
	if !quick || !step.TryLocal(ctx, summary, step.Cluster.SurveyPool, input, &survey) {
		err = step.Start(ctx, step.OnCluster(summary, 0), step.Cluster.SurveyPool, input).Get(ctx, &survey)
	}
	return survey, err
}

func (r *runner) place(ctx workflow.Context, nodes []string) error {
	var placement contract.Placement
	input := contract.PlaceInput{Pool: r.Name, Nodes: nodes, Inherited: r.Inherited}
	if err := workflow.ExecuteLocalActivity(FromMemory(ctx, "Find the pool of each queued node"), "PlaceNodes", input).Get(ctx, &placement); err != nil {
		return err
	}
	for _, moved := range r.Place(nodes, placement) {
		r.queueAnswer(moved.To, moved.Answer)
	}
	return nil
}
