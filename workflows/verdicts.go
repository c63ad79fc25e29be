package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/outcome"
	"github.com/gpu-recovery/gpu-recovery/internal/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/wire"
)

// faultEventEvery is how often a fault that goes on, and starts nothing, makes an event.
const faultEventEvery = 10 * time.Minute

// tellVerdicts counts and logs what became of each fault. One that a rule answered and that may still need someone gets an event.
func (d *faultDesk) tellVerdicts(ctx workflow.Context, verdicts []triage.Verdict) {
	var events []kube.Event
	for _, v := range verdicts {
		workflow.GetMetricsHandler(ctx).WithTags(map[string]string{"source": string(v.Fault.Source), "action": string(v.Action)}).Counter(names.MetricFaults).Inc(1)
		workflow.GetLogger(ctx).Info("Dealt with a fault", "node", d.Node, "fault", v.Fault.Text, "rule", v.Rule, "action", v.Action)
		event := kube.Event{
			Key:    fmt.Sprint(d.NodeUID, v.Action, v.Fault.Trigger, v.Fault.GPU, workflow.Now(ctx).Truncate(faultEventEvery).Unix()),
			Reason: "GPUFaultNotRecovered", Warning: true,
		}
		switch v.Action {
		case triage.Reported:
			event.Reason, event.Message = "GPUFaultReported", "only reports it"
		case triage.Quarantined:
			event.Message = "starts nothing under a quarantine"
		case triage.NoGPU:
			event.Message = "starts nothing, since neither the fault nor the rule's gpus name a GPU"
		default:
			continue
		}
		event.Message = fmt.Sprintf("%s. Rule %s %s", v.Fault.Text, v.Rule, event.Message)
		events = append(events, event)
	}
	d.record(ctx, events...)
}

// tellEnd says that a rule's recovery failed. Nobody is following it, and one that fails early leaves no event of its own.
func (d *faultDesk) tellEnd(ctx workflow.Context, ended triage.Recovery, o outcome.Outcome) {
	if ended.Order != nil && o.Phase == api.PhaseFailed {
		d.record(ctx, kube.Event{
			Key: ended.Owner.Run, Reason: "GPUFaultNotRecovered", Warning: true,
			Message: fmt.Sprintf("%s. Rule %s started %s, which failed: %s", ended.Order.Reason(), ended.Order.Rule.Name, ended.Owner.WorkflowID, o.Message),
		})
	}
}

func (d *faultDesk) record(ctx workflow.Context, events ...kube.Event) {
	var written []workflow.Future
	for _, event := range events {
		written = append(written, execute(ctx, onCluster("Event "+event.Reason, 30*time.Second), cluster.Announce, wire.Announcement{Owner: d.self(ctx), Event: event}))
	}
	for _, write := range written {
		if err := write.Get(ctx, nil); err != nil {
			workflow.GetLogger(ctx).Warn("An event was lost", "node", d.Node, "error", err)
		}
	}
}
