package activities

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"go.temporal.io/sdk/activity"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// endingRecovery is how long a release waits for a recovery to end. One that has quarantined its node still has its own taint to remove.
const endingRecovery = 5 * time.Second

// ViewRelease returns what a release would lift. Unless it is forced, it refuses while a recovery has the node.
func (c *Cluster) ViewRelease(ctx context.Context, release api.Release) (contract.Withheld, error) {
	for began := c.Clock.Now(); ; {
		node, err := c.currentNode(ctx, release.Node)
		if err != nil {
			return contract.Withheld{}, err
		}
		withheld := contract.Withheld{
			Owner: commandOwner(ctx, node), Quarantine: marks.ReadQuarantine(node), Fence: marks.ReadFence(node),
			Validation: c.Policy.Current().Defaults.Validation,
		}
		busy := refuseRecovering(node)
		if busy == nil || release.Force || withheld.Empty() {
			return withheld, nil
		}
		if c.Clock.Since(began) >= endingRecovery {
			return withheld, busy
		}
		if err := await.Sleep(ctx, endingRecovery/20); err != nil {
			return withheld, err
		}
	}
}

// currentNode reads past the cache, which may lack what the command before this one wrote.
func (c *Cluster) currentNode(ctx context.Context, name string) (*corev1.Node, error) {
	if _, err := c.findNode(ctx, name); err != nil {
		return nil, err
	}
	node, err := c.Kube.View(name).LiveNode(ctx)
	if err == nil && node == nil {
		err = contract.ErrNodeGone
	}
	return node, classifyError(err)
}

func commandOwner(ctx context.Context, node *corev1.Node) contract.Owner {
	execution := activity.GetInfo(ctx).WorkflowExecution
	return contract.Owner{Node: node.Name, NodeUID: node.UID, WorkflowID: execution.ID, Run: execution.RunID}
}

// ValidateRelease is RunValidation, but does not wait out the timeout of a Job whose GPUs the node does not offer.
func (c *Cluster) ValidateRelease(ctx context.Context, v contract.ValidationInput) ([]api.Check, error) {
	node, err := c.currentNode(ctx, v.Owner.Node)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(v.Spec.Resources)) {
		amount, offered := v.Spec.Resources[name], node.Status.Allocatable[corev1.ResourceName(name)]
		if wanted, err := resource.ParseQuantity(amount.String()); err == nil && gpu.IsResource(name) && offered.Cmp(wanted) < 0 {
			return nil, nonRetryable(api.ErrorRefused, "the Job asks for %s %s, and the node offers %s. Its device plugin has to be healthy, and tolerate %s and %s",
				&wanted, name, &offered, api.TaintQuarantined, api.TaintSuspect)
		}
	}
	if err := c.tryValidation(ctx, v); err != nil {
		return nil, err
	}
	return c.RunValidation(ctx, v)
}

// ReturnToService lifts a node's quarantine and its fence, in one write.
func (c *Cluster) ReturnToService(ctx context.Context, in contract.ReturnInput) error {
	owner := in.Checked.Owner
	node, err := c.currentNode(ctx, owner.Node)
	if err != nil {
		return err
	}
	if !marks.Run(owner).Is(node) {
		return classifyError(contract.ErrNodeGone)
	}
	if err := refuseUnchecked(in, node); err != nil {
		return err
	}
	if err := c.refuseFaultSince(ctx, in); err != nil {
		return err
	}
	if err := c.releaseDevices(ctx, node); err != nil {
		return err
	}
	if !in.Checked.Empty() {
		if err := c.dismissFaults(ctx, owner.Node); err != nil {
			return err
		}
	}
	var refusal error
	err = c.updateNode(ctx, owner, func(node *corev1.Node) error {
		if refusal = refuseUnchecked(in, node); refusal == nil {
			marks.RemoveQuarantine(node)
			marks.RemoveFence(node)
		} else if q := marks.ReadQuarantine(node); q != nil && q.DevicesOnly {
			q.DevicesOnly = false // its DeviceTaintRules may just have been deleted
			marks.AddQuarantine(node, *q)
		}
		return nil
	})
	if err != nil || refusal != nil {
		return cmp.Or(classifyError(err), refusal)
	}
	c.endKeeper(ctx, owner.Node)
	if !in.Checked.Empty() {
		c.announceRelease(ctx, in)
	}
	return nil
}

func (c *Cluster) announceRelease(ctx context.Context, in contract.ReturnInput) {
	owner, what := in.Checked.Owner, "fence"
	lifted := contract.Quarantine{Reason: in.Checked.Reason(), GPUs: in.Checked.GPUs()}
	if in.Checked.Quarantine != nil {
		what, lifted = "quarantine", *in.Checked.Quarantine
	}
	message := request.Attributed("The "+what+" was lifted", in.Intent)
	if in.Intent.Reason == "" {
		message += ": " + in.Note
	} else {
		message += "; " + in.Note
	}
	c.recordRelease(ctx, owner, lifted, in.Note, in.Intent)
	c.tryAnnounce(ctx, contract.Announcement{Owner: owner, Event: contract.Event{
		Key: owner.Run, Reason: "GPUReleased", Message: message,
	}})
}

// refuseUnchecked returns an error if the node has a mark that is newer than the checks.
func refuseUnchecked(in contract.ReturnInput, node *corev1.Node) error {
	quarantine, fence := marks.ReadQuarantine(node), marks.ReadFence(node)
	if in.Force || quarantine == nil && fence == nil {
		return nil
	}
	if was := in.Checked.Quarantine; quarantine != nil && (was == nil || !was.Since.Equal(quarantine.Since) || !slices.Equal(was.GPUs, quarantine.GPUs)) {
		return nonRetryable(api.ErrorRefused, "%s was not released: it was quarantined anew during the checks: %s", node.Name, quarantine.Reason)
	}
	var none contract.Fence
	for _, cause := range cmp.Or(fence, &none).Causes {
		if !slices.ContainsFunc(cmp.Or(in.Checked.Fence, &none).Causes, func(c contract.FenceCause) bool { return c.Fault.SameCause(cause.Fault) }) {
			return nonRetryable(api.ErrorRefused, "%s was not released: a new fault came during the checks: %s", node.Name, cause.Fault.Text)
		}
	}
	return refuseRecovering(node)
}

// refuseFaultSince asks for a fault that came during the checks. Under a quarantine it leaves no mark on the Node.
func (c *Cluster) refuseFaultSince(ctx context.Context, in contract.ReturnInput) error {
	if in.Force || in.Checked.Quarantine == nil || in.Began.IsZero() {
		return nil
	}
	node := in.Checked.Owner.Node
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	answer, err := c.Temporal.QueryWorkflow(ctx, contract.FaultsID(node), "", contract.QueryFaultState)
	if err != nil {
		return temporalx.IgnoreNotFound(err)
	}
	var state contract.FaultState
	if err := answer.Get(&state); err != nil || !state.UnderQuarantine.At.After(in.Began) {
		return err
	}
	return nonRetryable(api.ErrorRefused, "%s was not released: a new fault came during the checks: %s", node, state.UnderQuarantine.Text)
}

// refuseRecovering keeps the checks, and above all a validation pod, off GPUs that may be reset at any moment.
func refuseRecovering(node *corev1.Node) error {
	if marks.State(node) != api.StateRecovering {
		return nil
	}
	return nonRetryable(api.ErrorRefused, "%s was not released: a recovery is running on it. Wait for its end, or stop it: gpu-recovery cancel %[1]s", node.Name)
}
