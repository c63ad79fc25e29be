package workflows

import (
	"cmp"
	"fmt"
	"strings"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
)

// end closes the workflow: as Completed only when the GPUs recovered.
func (r *recovery) end(ctx workflow.Context, err error) (api.Status, error) {
	phase, kind, message := r.outcome(ctx, err)
	r.show(ctx, r.lastReport)
	r.status.EndedAt, r.status.Stalled = workflow.Now(ctx).UTC(), false
	r.enter(ctx, phase, message)
	r.summarize(ctx)
	workflow.GetMetricsHandler(ctx).WithTags(map[string]string{
		"outcome": string(phase), "method": string(cmp.Or(r.status.Method, api.MethodAuto)), "pool": r.status.Pool,
	}).Counter(names.MetricRecoveries).Inc(1)
	switch {
	case ctx.Err() != nil:
		return r.status, temporal.NewCanceledError(r.status)
	case err != nil:
		return r.status, temporal.NewNonRetryableApplicationError(message, kind, nil, r.status)
	}
	return r.status, nil
}

func (r *recovery) outcome(ctx workflow.Context, err error) (phase api.Phase, kind, message string) {
	if err != nil {
		kind, message = explain(err)
	}
	var reset string
	if n := len(r.status.Attempts); n > 0 && r.doubt == "" {
		reset = fmt.Sprintf("%s passed %d checks after %s", strings.Join(r.status.Affected, ", "), len(r.status.Attempts[n-1].Checks), r.status.Method)
	}
	switch {
	case kind == names.ErrQuarantined || kind == names.ErrNeedsHands:
		return api.PhaseQuarantined, kind, message
	case ctx.Err() != nil && reset != "":
		return api.PhaseCanceled, kind, "Canceled, but the reset had begun: " + reset
	case ctx.Err() != nil:
		return api.PhaseCanceled, kind, "Canceled before any reset"
	case err != nil:
		return api.PhaseFailed, kind, message
	case r.before.Quarantined:
		return api.PhaseRecovered, "", reset + ". An earlier quarantine still stands; to lift it: gpu-recovery release " + r.status.Node
	}
	return api.PhaseRecovered, "", reset
}
