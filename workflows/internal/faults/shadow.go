package faults

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/recovery"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// shadowing is what a run keeps of the shadow beside its state.
type shadowing struct {
	change step.LateChange
	// devices is the agent's answer, until it is used.
	devices *[]gpu.Device
}

// hasShadow reports whether any rule in shadow mode has to do with the node.
func (h *handler) hasShadow(ctx workflow.Context, view contract.FaultView) bool {
	return (h.Shadow != nil || len(view.ShadowRules) > 0) && h.shadowing.change.Ask(ctx, "shadow")
}

// evaluateShadow is evaluate for the rules in shadow mode. It writes nothing to the cluster, the record or the faults' metric.
func (h *handler) evaluateShadow(ctx workflow.Context, share triage.Share) {
	shadow := h.InShadow()
	decisions := shadow.Take(share.Received, share.View, workflow.Now(ctx))
	if shadow.Due(workflow.Now(ctx)) && h.knowsDevices(ctx, share.View) {
		order, more := shadow.Plan(share.View, h.takeDevices(), workflow.Now(ctx))
		if decisions = append(decisions, more...); order != nil {
			h.startShadow(ctx, order)
		}
	}
	for _, d := range decisions {
		workflow.GetLogger(ctx).Info("Dealt with a fault in shadow mode", "node", h.Node, "fault", d.Fault.Text, "rule", d.Rule, "shadowAction", d.Action)
	}
	h.DropIdleShadow(workflow.Now(ctx))
}

// knowsDevices asks the agent on the side, since a silent one must not hold up the faults of rules that act.
func (h *handler) knowsDevices(ctx workflow.Context, view contract.FaultView) bool {
	shadow := h.InShadow()
	if h.shadowing.devices != nil || !shadow.NeedsDevices(view) {
		return true
	}
	shadow.NotBefore = workflow.Now(ctx).Add(2 * listingTimeout)
	workflow.Go(ctx, func(ctx workflow.Context) {
		devices := h.listDevices(ctx)
		h.shadowing.devices, shadow.NotBefore, h.changed = &devices, workflow.Now(ctx), true
	})
	return false
}

func (h *handler) takeDevices() (devices []gpu.Device) {
	if h.shadowing.devices != nil {
		devices, h.shadowing.devices = *h.shadowing.devices, nil
	}
	return devices
}

func (h *handler) startShadow(ctx workflow.Context, order *contract.FaultOrder) {
	shadow, id := h.InShadow(), contract.ShadowID(h.Node, order.Rule.Name, workflow.Now(ctx))
	child := recovery.StartShadow(ctx, id, contract.ShadowInput{Request: h.requestFor(order), OverLimit: order.OverLimit, Fence: !order.Rule.NoFence && !order.OverLimit})
	run, err := recovery.AwaitStart(ctx, child)
	if err != nil {
		workflow.GetLogger(ctx).Warn("A shadow run did not start, and is tried again", "node", h.Node, "error", err)
		shadow.Pending, shadow.NotBefore = append(shadow.Pending, order.Faults...), workflow.Now(ctx).Add(time.Second)
		return
	}
	shadow.Open = append(shadow.Open, contract.OpenRecovery{Owner: contract.Owner{Node: h.Node, WorkflowID: id, Run: run}, Order: order})
	workflow.Go(ctx, func(ctx workflow.Context) {
		var status api.Status
		if child.Get(ctx, &status) != nil || status.Shadow == nil {
			status.Shadow = &api.Shadow{} // it was canceled or terminated
		}
		// The run's own end counts, since it notifies before it closes, and a fault in between is a new one.
		if status.EndedAt.IsZero() || !step.HasChange(ctx, "shadow-end") {
			status.EndedAt = workflow.Now(ctx)
		}
		shadow.EndShadow(run, status.Shadow.Outcome, status.Affected, status.EndedAt)
		h.changed = true
	})
}

// endEarlierShadows does not wait for what the run before this one started. A shadow run holds nothing.
func (h *handler) endEarlierShadows(ctx workflow.Context) {
	for shadow := h.InShadow(); shadow != nil && len(shadow.Open) > 0; {
		shadow.EndShadow(shadow.Open[0].Owner.Run, "", nil, workflow.Now(ctx))
	}
}
