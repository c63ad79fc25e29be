package recovery

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// question is one that the agent was asked a step early, beside a step that is over at once. That spares a round trip
// through Temporal. It changes nothing, and the agent checks the answer's facts again before a reset.
type question struct {
	answer workflow.Future
	asked  time.Time
}

func asksAhead(ctx workflow.Context) bool { return step.HasChange(ctx, "ask-ahead") }

// inspectAhead goes beside the first try for the node's lock. If another run has that, the answer is dropped.
func (r *recovery) inspectAhead(ctx workflow.Context) {
	if !r.ruleOnlyQuarantines() && !r.settings.Busy && asksAhead(ctx) {
		r.inspecting = r.startInspection(ctx, r.request.GPUs, r.methods())
	}
}

// findHoldersAhead goes beside the wait for claims, if that has nothing to wait for and no DRA driver is paused after it.
func (d *drainer) findHoldersAhead(ctx workflow.Context) error {
	d.findingHolders = nil
	if len(d.report.Blockers) == 0 && d.method != api.MethodReboot && !d.stopsDRADriver() && asksAhead(ctx) {
		d.findingHolders = step.Start(ctx, d.holdersOptions(hostState{}), step.Agent.AwaitHolders, contract.HoldersInput{GPUs: d.job.Affected})
	}
	return nil
}
