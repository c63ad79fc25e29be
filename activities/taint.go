package activities

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/baseline"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const tolerateHint = "Let their DaemonSets tolerate " + api.TaintInProgress + " and " + api.TaintSuspect + " (for the GPU Operator, under daemonsets.tolerations)."

const untaintHint = "When they are done: kubectl taint node NODE " + api.TaintInProgress + "-"

// Taint takes the node out of scheduling. It lets a driver upgrade end first,
// since the taint would keep the upgrade's own pods off the node.
func (c *Cluster) Taint(ctx context.Context, in contract.TaintInput) (contract.TaintResult, error) {
	var result contract.TaintResult
	owner := in.Job.Owner
	err := c.whenNoUpgrade(ctx, owner, func(snapshot drain.Snapshot) error {
		return c.updateUnlessUpgrading(ctx, owner, func(node *corev1.Node) error {
			snapshot.Node = node
			result.Before, result.Tolerating = baseline.Record(in.Job, snapshot), drain.Tolerating(owner, snapshot.Pods)
			if in.Validates && !in.RecordOnly && result.Before.ClientsLackToleration {
				return &gpu.RefusalError{Reason: "the validation Job needs the paused GPU clients back while the node is still tainted. " + tolerateHint}
			}
			if result.Other = marks.Run(owner).Mark(node, !in.RecordOnly); result.Other != nil && result.Other.ByHand() {
				return &gpu.RefusalError{Reason: "someone has set the taint " + api.TaintInProgress + " by hand. " + untaintHint}
			}
			if result.Other == nil {
				c.occupy(node, in)
			}
			return nil
		})
	})
	if err != nil || result.Other != nil {
		return result, classifyError(err)
	}
	message := fmt.Sprintf("Workflow %s is recovering %s", owner.WorkflowID, cmp.Or(listGPUs(in.Job), "the node"))
	if in.Reason != "" {
		message += ": " + in.Reason
	}
	c.announceAsync(ctx, owner, "", "GPURecoveryStarted", message)
	return result, nil
}

// occupy adds to a run's first mark all that goes into the same write.
func (c *Cluster) occupy(node *corev1.Node, in contract.TaintInput) {
	run := marks.Run(in.Job.Owner)
	run.RecordCause(node, text.Line(in.Reason, triage.MaxTextBytes), c.Clock.Now())
	run.Hold(node, in.Job.Reboot)
	if in.Job.Options.Cordon && !in.RecordOnly {
		run.Cordon(node)
	}
}

// ReadMarks returns what a run has left on its node, read from the API server, or nil.
func (c *Cluster) ReadMarks(ctx context.Context, owner contract.Owner) (*contract.UndoRecord, error) {
	var record *contract.UndoRecord
	node, err := c.Kube.View(owner.Node).LiveNode(ctx)
	if node != nil {
		if found := marks.Read(node); found != nil && found.Run == owner.Run {
			record = found
		}
	}
	return record, err
}

// Untaint undoes all that a run did to its node, then says how the run ended.
// Every error is retried: a missing permission can be granted meanwhile.
func (c *Cluster) Untaint(ctx context.Context, in contract.UntaintInput) error {
	ending := in.Announcement
	recordoned, err := c.isCordonedByAnother(ctx, ending.Owner.Node)
	if err != nil {
		return err
	}
	var replaced, fenced bool
	// Any Node of the name: one that registered during the reset has taken the marks over.
	err = c.Kube.UpdateNode(ctx, contract.Owner{Node: ending.Owner.Node}, func(node *corev1.Node) error {
		if in.Answered != nil {
			fenced = marks.IsFenced(node)
			marks.Run(ending.Owner).AnswerFence(node, *in.Answered)
		}
		if recordoned {
			marks.Run(ending.Owner).YieldCordon(node)
		}
		marks.Run(ending.Owner).Undo(node)
		replaced = !marks.Run(ending.Owner).Is(node)
		return nil
	})
	c.Kube.Tenants.RunEnded(ending.Owner.Run)
	if err == nil && fenced && contract.RuleOfRecovery(ending.Owner.Node, ending.Owner.WorkflowID) == "" {
		// A rule's recovery may be queued for the same fault. Failing this, it stands down when its turn comes.
		_ = temporalx.SignalFaults(ctx, c.Temporal, ending.Owner.Node, contract.SignalLook, contract.Look{Covers: []contract.Cover{*in.Answered}})
	}
	gone := errors.Is(err, contract.ErrNodeGone)
	if err == nil || gone {
		_, err = c.Kube.RemoveFinalizers(ctx, c.Kube.PodsWithFinalizer(ending.Owner.Node))
		err = errors.Join(err, c.Kube.WithdrawNotices(ctx, ending.Owner))
	}
	switch {
	case err != nil:
	case gone || replaced:
		c.tryNotify(context.WithoutCancel(ctx), ending) // no Node is left for the event
	default:
		c.tryAnnounce(ctx, ending)
	}
	return err
}

// isCordonedByAnother spares the request where the cache shows no cordon.
func (c *Cluster) isCordonedByAnother(ctx context.Context, name string) (bool, error) {
	if cached := c.Kube.Node(name); cached != nil && !cached.Spec.Unschedulable {
		return false, nil
	}
	node, err := c.Kube.View(name).LiveNode(ctx)
	return node != nil && marks.IsCordonedByAnother(node), err
}
