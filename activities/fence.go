package activities

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// FenceNode sets, changes or lifts a node's fence. One that stands keeps its time and its effect.
func (c *Cluster) FenceNode(ctx context.Context, in contract.FenceInput) error {
	var before, after *contract.Fence
	var state api.NodeState
	err := c.updateNode(ctx, in.Owner, func(node *corev1.Node) error {
		fence := in.Fence
		if before = marks.ReadFence(node); before != nil {
			fence.Since, fence.Soft = before.Since, before.Soft
		} else if len(fence.Causes) > 0 {
			fence.Since, fence.Soft = c.Clock.Now().UTC(), !c.mayFenceHard(ctx, node)
		}
		marks.SetFence(node, fence)
		after, state = marks.ReadFence(node), marks.State(node)
		return nil
	})
	switch {
	case errors.Is(err, contract.ErrNodeGone):
		return nil
	case err != nil, state == api.StateRecovering:
	case before == nil && after != nil:
		c.announceAsync(ctx, in.Owner, "fence "+after.Since.String(), "GPUSuspect", describeFence(after))
	case before != nil && after == nil:
		c.announceAsync(ctx, in.Owner, "unfence "+before.Since.String(), "GPUFenceLifted", "The fault has cleared, or was answered or given up, or its rule is now in shadow mode")
	}
	return err
}

func describeFence(fence *contract.Fence) string {
	effect := "keeps new pods off the node"
	if fence.Soft {
		effect = "is only " + string(corev1.TaintEffectPreferNoSchedule) + ", since the pool is past its breaker"
	}
	return fmt.Sprintf("%s. The taint %s %s; running pods stay", fence.Causes[0].Fault.Text, api.TaintSuspect, effect)
}

// dismissFaults has a node's fault workflow give up the faults that wait, and the recovery that is queued for them.
func (c *Cluster) dismissFaults(ctx context.Context, node string) error {
	return temporalx.SignalFaults(ctx, c.Temporal, node, contract.SignalLook, contract.Look{Dismiss: true})
}
