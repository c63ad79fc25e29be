package activities

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/activity"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/dra"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// Quarantine keeps work off GPUs that may be faulty. It taints just those devices where it can, and else the node.
// It returns false when the node is gone, and has not registered again. Every error is retried, since the untaint waits for it.
func (c *Cluster) Quarantine(ctx context.Context, in contract.QuarantineInput) (bool, error) {
	quarantine := contract.Quarantine{
		Reason: text.Line(in.Reason, 800), GPUs: gpu.Strings(in.GPUs), WorkflowID: in.Owner.WorkflowID, Since: c.Clock.Now().UTC(),
		DevicesOnly: len(in.Devices) > 0 && c.quarantineDevices(ctx, in),
	}
	kept := contract.KeptQuarantine{Node: in.Owner.Node, NodeUID: in.Owner.NodeUID, BootID: in.BootID, Quarantine: quarantine, DeviceRules: quarantine.DevicesOnly}
	err := c.updateNode(ctx, in.Owner, func(node *corev1.Node) error {
		marks.AddQuarantine(node, quarantine)
		kept = marks.ToKeep(node, quarantine.DevicesOnly)
		return nil
	})
	if errors.Is(err, contract.ErrNodeGone) {
		if err = temporalx.StillWanted(ctx); err == nil {
			kept, err = c.KeepQuarantine(ctx, kept)
		}
	}
	if err == nil && !kept.Empty() {
		err = temporalx.SignalKeeper(ctx, c.Temporal, kept.Node, contract.SignalKeep, kept)
	}
	if err != nil || kept.Empty() {
		return false, err
	}
	in.Owner.NodeUID = kept.NodeUID
	c.announceQuarantine(ctx, in.Owner, quarantine)
	return kept.AbsentSince.IsZero(), nil
}

// QuarantineByHand taints the whole node. A quarantine that it is already under keeps its reason and time.
func (c *Cluster) QuarantineByHand(ctx context.Context, order api.Quarantine) (api.Quarantined, error) {
	node, err := c.findNode(ctx, order.Node)
	if err != nil {
		return api.Quarantined{}, err
	}
	owner := commandOwner(ctx, node)
	intent := api.Intent{User: order.User, Reason: order.Reason}
	var kept contract.KeptQuarantine
	err = c.updateNode(ctx, owner, func(node *corev1.Node) error {
		quarantine := contract.Quarantine{WorkflowID: owner.WorkflowID, Since: c.Clock.Now().UTC()}
		quarantine.SetIntent(intent)
		if earlier := marks.ReadQuarantine(node); earlier != nil && !earlier.Since.IsZero() {
			quarantine = *earlier
		}
		hadDeviceRules := quarantine.DevicesOnly
		quarantine.GPUs, quarantine.DevicesOnly = slices.Sorted(slices.Values(order.GPUs)), false
		marks.AddQuarantine(node, quarantine)
		kept = marks.ToKeep(node, hadDeviceRules)
		return nil
	})
	if err == nil {
		err = temporalx.SignalKeeper(ctx, c.Temporal, kept.Node, contract.SignalKeep, kept)
	}
	if err != nil {
		return api.Quarantined{}, classifyError(err)
	}
	q := kept.Quarantine
	already := q.WorkflowID != owner.WorkflowID // a retry finds its own
	if !already {
		c.announceQuarantine(ctx, owner, q)
	} else if intent.User != "" {
		again := api.Action{Kind: api.ActionQuarantineAgain, Intent: intent, At: activity.GetInfo(ctx).ScheduledTime}
		err = c.RecordAction(ctx, contract.ActionNote{Action: again, Target: contract.OnNode, Name: owner.Node, Node: owner.Node, GPUs: order.GPUs})
	}
	return api.Quarantined{Node: owner.Node, Already: already, Reason: q.Intent().Reason, User: q.User, Since: q.Since, GPUs: q.GPUs}, err
}

func (c *Cluster) announceQuarantine(ctx context.Context, owner contract.Owner, quarantine contract.Quarantine) {
	c.recordQuarantine(ctx, owner, quarantine)
	c.tryAnnounce(ctx, contract.Announcement{Owner: owner, Notify: contract.NotifyQuarantined, Event: contract.Event{
		Key: owner.Run + quarantine.Reason, Reason: "GPUQuarantined", Warning: true,
		Message: fmt.Sprintf("%s. After the repair: gpu-recovery release %s", quarantine.Reason, owner.Node),
	}})
}

// quarantineDevices reports whether DeviceTaintRules now cover all the GPUs.
func (c *Cluster) quarantineDevices(ctx context.Context, in contract.QuarantineInput) bool {
	snapshot, err := c.snapshot(ctx, in.Owner)
	if err != nil {
		return false
	}
	devices, complete := draDevicesOf(snapshot, in)
	if !complete || temporalx.StillWanted(ctx) != nil {
		return false
	}
	if err := c.Kube.QuarantineDevices(ctx, in.Owner.Node, devices); err != nil {
		activity.GetLogger(ctx).Warn("Quarantining the whole node instead of its devices", "node", in.Owner.Node, "error", err)
		return false
	}
	return true
}

func draDevicesOf(snapshot drain.Snapshot, in contract.QuarantineInput) (devices []dra.DeviceID, complete bool) {
	missing := slices.Clone(in.GPUs)
	for _, device := range dra.NewMap(in.Owner.Node, snapshot.Slices, in.Devices, in.GPUs).Affected {
		devices = append(devices, device.ID)
		missing = slices.DeleteFunc(missing, func(address gpu.Address) bool { return address == device.GPU })
	}
	return devices, len(devices) > 0 && len(missing) == 0
}

// LiftQuarantine is the one step of a release that began before releases had checks.
func (c *Cluster) LiftQuarantine(ctx context.Context, name string) (api.Released, error) {
	released := api.Released{Node: name}
	node, err := c.findNode(ctx, name)
	if err != nil {
		return released, err
	}
	if err := c.releaseDevices(ctx, node); err != nil {
		return released, err
	}
	owner := contract.Owner{Node: name, NodeUID: node.UID, Run: activity.GetInfo(ctx).WorkflowExecution.RunID}
	err = c.updateNode(ctx, owner, func(node *corev1.Node) error {
		if quarantine := marks.ReadQuarantine(node); quarantine != nil {
			released.Lifted, released.Reason = true, quarantine.Reason
		}
		marks.RemoveQuarantine(node)
		return nil
	})
	if err == nil {
		c.endKeeper(ctx, name)
	}
	if err == nil && released.Lifted {
		c.tryAnnounce(ctx, contract.Announcement{Owner: owner, Event: contract.Event{Key: owner.Run, Reason: "GPUReleased", Message: "The quarantine was lifted"}})
	}
	return released, classifyError(err)
}

func (c *Cluster) releaseDevices(ctx context.Context, node *corev1.Node) error {
	if err := temporalx.StillWanted(ctx); err != nil {
		return err
	}
	err := c.Kube.ReleaseDevices(ctx, node.Name)
	// A worker that may not delete rules has made none, unless the node says so.
	if q := marks.ReadQuarantine(node); drain.IsRBAC(err) && (q == nil || !q.DevicesOnly) {
		return nil
	}
	return classifyError(err)
}

// endKeeper matters only for a Node that is deleted at once: otherwise its keeper sees for itself.
func (c *Cluster) endKeeper(ctx context.Context, node string) {
	_ = c.Temporal.CancelWorkflow(ctx, contract.QuarantineID(node), "")
}
