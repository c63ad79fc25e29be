package workflows

import (
	"strconv"
	"strings"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/wire"
)

// listen serves the query and the signals. The context that it returns also ends on the cancel signal.
func (r *recovery) listen(ctx workflow.Context) (workflow.Context, error) {
	steered, cancel := workflow.WithCancel(ctx)
	onSignal(ctx, api.SignalCancel, "Stop and undo. A running reset finishes first.", func(workflow.Context, converter.RawValue) { cancel() })
	onSignal(ctx, api.SignalApprove, "Pass the approval gate.", func(workflow.Context, converter.RawValue) { r.approved = true })
	onSignal(ctx, api.SignalForce, `Delete the pods that budgets protect. With {"now":true}, also stop waiting for pods and claims.`, r.force)
	onSignal(ctx, names.SignalProgress, "Sent by the recovery's own activities.", func(ctx workflow.Context, p wire.Progress) {
		number, isStep := strings.CutPrefix(p.ActivityID, stepPrefix)
		if step, _ := strconv.Atoi(number); isStep && step > r.stepsEnded {
			r.show(ctx, p.Report)
		}
	})
	return steered, workflow.SetQueryHandlerWithOptions(ctx, api.QueryStatus, func() (api.Status, error) { return r.status, nil },
		workflow.QueryHandlerOptions{Description: "The phase, and what the recovery waits for."})
}

// force takes a payload that it cannot read as the milder force, rather than drop the signal.
func (r *recovery) force(ctx workflow.Context, payload converter.RawValue) {
	var force api.Force
	if payload.Payload() != nil {
		if err := converter.GetDefaultDataConverter().FromPayload(payload.Payload(), &force); err != nil {
			r.log(ctx).Warn(`The force signal's payload is not {"now":true}; it is taken as a plain force`, "error", err)
		}
	}
	r.job.Force, r.status.Forced = max(r.job.Force, drain.ForceDelete), true
	if force.Now {
		r.job.Force = drain.ForceNow
	}
}
