package recovery

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/audit"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// listen serves the query and the signals. The context that it returns also ends on the cancel signal.
func (r *recovery) listen(ctx workflow.Context) (workflow.Context, error) {
	cancelable, cancel := workflow.WithCancel(ctx)
	step.OnSignal(ctx, api.SignalCancel, "Stop and undo. A running reset finishes first.", func(ctx workflow.Context, payload converter.RawValue) {
		r.noteAction(ctx, audit.Read(ctx, api.ActionCancel, payload))
		cancel()
	})
	step.OnSignal(ctx, api.SignalApprove, "Pass the approval gate.", func(ctx workflow.Context, payload converter.RawValue) {
		r.approved = true
		r.noteAction(ctx, audit.Read(ctx, api.ActionApprove, payload))
	})
	step.OnSignal(ctx, contract.SignalAction, "Sent by the recovery's pool or rollout, for the record.", r.notePassedOn)
	step.OnSignal(ctx, api.SignalForce, `Delete the pods that budgets protect. With {"now":true}, also stop waiting for pods and claims.`, r.drain.onForce)
	step.OnSignal(ctx, contract.SignalWithdraw, "Sent when the fault has cleared, or was given up.", func(ctx workflow.Context, why string) {
		if cancelable.Err() == nil {
			r.withdraw(ctx, why, cancel)
		}
	})
	step.OnSignal(ctx, contract.SignalProgress, "Sent by the recovery's own activities.", r.onProgress)
	return cancelable, workflow.SetQueryHandlerWithOptions(ctx, api.QueryStatus, func() (api.Status, error) { return r.status, nil },
		workflow.QueryHandlerOptions{Description: "The phase, and what the recovery waits for."})
}

// ignoredForce begins what a malformed force adds to the status's message.
const ignoredForce = "A force signal was ignored: "

// onForce deletes nothing on a payload that it cannot read: nobody knows what its sender meant.
func (d *drainer) onForce(ctx workflow.Context, payload converter.RawValue) {
	message, _, _ := strings.Cut(d.status.Message, " "+ignoredForce)
	force, err := readForce(ctx, payload)
	if err != nil && step.HasChange(ctx, "ignore-malformed-force") {
		step.LogIgnored(ctx, api.SignalForce, err)
		notice := fmt.Sprintf(`%s%v. Send no payload, or {"now":true}.`, ignoredForce, err)
		d.enter(ctx, d.status.Phase, message+" "+notice)
		d.announce(ctx, "", contract.Event{Key: "ignored force", Reason: "GPURecoverySignalIgnored", Warning: true, Message: notice})
		return
	}
	if err != nil { // an earlier release took what it could read
		_ = converter.GetDefaultDataConverter().FromPayload(payload.Payload(), &force)
	}
	d.job.Force, d.status.Forced, d.status.Message = max(d.job.Force, contract.ForceDelete), true, message
	kind := api.ActionForce
	if force.Now {
		d.job.Force, kind = contract.ForceNow, api.ActionForceNow
	}
	beside := request.ReadIntent(payload.Payload().GetMetadata()[contract.KeyIntent])
	d.noteAction(ctx, audit.New(ctx, kind, cmp.Or(force.Intent, beside)))
}

func readForce(ctx workflow.Context, payload converter.RawValue) (force api.Force, err error) {
	data := payload.Payload().GetData()
	switch {
	case len(data) == 0:
		return force, nil
	case !json.Valid(data):
		return force, errors.New("the payload is not JSON")
	}
	if err := request.Decode(data, &force); err != nil {
		return force, err
	}
	// An earlier release ignored a force that had an intent.
	var earlier struct{ Now bool }
	if err := request.Decode(data, &earlier); err != nil && !step.HasChange(ctx, "force-with-intent") {
		return force, err
	}
	return force, nil
}
