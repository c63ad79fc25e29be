package activities

import (
	"context"

	"go.temporal.io/sdk/activity"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/record"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// actionWords has the end of each event's reason, and the verb of its message.
var actionWords = map[api.ActionKind]struct{ reason, done string }{
	api.ActionCancel:          {"CancelRequested", "canceled"},
	api.ActionForce:           {"ForceRequested", "forced"},
	api.ActionForceNow:        {"ForceRequested", "forced with --now"},
	api.ActionApprove:         {"Approved", "approved"},
	api.ActionPause:           {"Paused", "paused"},
	api.ActionResume:          {"Resumed", "resumed"},
	api.ActionQuarantineAgain: {"QuarantinedAgain", "quarantined again"},
}

var targetWords = map[contract.ActionTarget]string{
	contract.OnRecovery: "Recovery", contract.OnNode: "Node", contract.OnPool: "Pool", contract.OnRollout: "Rollout",
}

func eventOf(note contract.ActionNote) contract.Event {
	words := actionWords[note.Action.Kind]
	if note.Target == contract.OnNode && note.Action.Kind == api.ActionCancel {
		words.done = "cleared of its faults, without a reset,"
	}
	return contract.Event{
		Key: record.ActionID(note), Serial: note.Action.At.UnixMilli(), Reason: string(note.Target) + words.reason,
		Message: request.Attributed(targetWords[note.Target]+" "+text.Line(note.Name, 200)+" was "+words.done, note.Action.Intent),
	}
}

// RecordAction writes the event of what a person did, and its entry in the records of the GPUs that it concerns.
func (c *Cluster) RecordAction(ctx context.Context, note contract.ActionNote) error {
	event := eventOf(note)
	if note.Node == "" {
		activity.GetLogger(ctx).Info(event.Message, "event", event.Reason)
		return classifyError(c.Kube.Record(ctx, corev1.ObjectReference{Kind: string(note.Target), Name: note.Name}, event))
	}
	if err := c.Kube.Sync(ctx); err != nil {
		return classifyError(err)
	}
	node := c.Kube.Node(note.Node)
	if node == nil {
		return nil // a mistyped name must not get a record
	}
	c.tryNote(ctx, note.Node, record.OfAction(note))
	c.tryAnnounce(ctx, contract.Announcement{Owner: contract.Owner{Node: node.Name, NodeUID: node.UID}, Event: event})
	return nil
}

// passOn tells a recovery of an action of its pool or its rollout, if there is one.
func (c *Cluster) passOn(ctx context.Context, workflowID, run string, action api.Action) error {
	if action.Kind == "" {
		return nil
	}
	return temporalx.IgnoreNotFound(c.Temporal.SignalWorkflow(ctx, workflowID, run, contract.SignalAction, action))
}
