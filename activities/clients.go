package activities

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/wire"
)

// PauseClients pauses the node labels that place GPU clients.
func (c *Cluster) PauseClients(ctx context.Context, in wire.PauseInput) error {
	var paused []string
	err := c.betweenUpgrades(ctx, in.Owner, func(drain.Snapshot) error {
		return c.updateUnlessUpgrading(ctx, in.Owner, func(node *corev1.Node) error {
			// Checked within the write, so that a late one cannot land after the untaint.
			if err := in.Owner.Check(node); err != nil {
				return err
			}
			paused = marks.Pausable(node, in.Labels)
			in.Owner.Pause(node, in.Labels)
			return nil
		})
	})
	if list := strings.Join(paused, ", "); err == nil && list != "" {
		c.noteLater(ctx, in.Owner, list, "GPUClientsPaused", "Paused the labels "+list)
	}
	return final(err)
}

// ResumeClients restores the paused labels.
func (c *Cluster) ResumeClients(ctx context.Context, in wire.ResumeInput) error {
	return final(c.Kube.UpdateNode(ctx, in.Owner, func(node *corev1.Node) error {
		in.Owner.Resume(node)
		if in.Untaint {
			in.Owner.Untaint(node)
		}
		return nil
	}))
}
