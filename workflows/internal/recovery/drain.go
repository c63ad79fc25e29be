package recovery

import (
	"cmp"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// drainer taints a node and clears its GPUs for each reset. From one method to the next, a drain only widens.
type drainer struct {
	*tracker
	job      contract.DrainJob
	defaults contract.Defaults
	// review is nil in a run that began before holders were reviewed.
	review *holderReview
	stalls stallWatch
	// publishing is set once publishWaits runs.
	publishing bool

	method   api.Method
	deadline *deadline
	tainted  bool
	// baseline is what the node offered when it was marked.
	baseline contract.Baseline
	// spared are the pods whose processes do not hold up the reboot that is next.
	spared []string
	// findingHolders is the look at the host that was asked for ahead, until it is read.
	findingHolders workflow.Future
}

// clear returns when no pod, claim or process holds a GPU that the method reaches. A reflash needs none of that.
func (d *drainer) clear(ctx workflow.Context, planned gpu.PlannedMethod) error {
	if err := d.widen(ctx, planned); err != nil {
		return err
	}
	if planned.Method == api.MethodReflash {
		return d.mark(ctx, true)
	}
	for _, next := range []func(workflow.Context) error{
		d.taint,
		d.awaitStayingHolders,
		d.evict,
		d.awaitTermination,
		d.pauseClients,
		d.findHoldersAhead,
		d.awaitClaimRelease,
		d.pauseDRADriver,
		d.awaitHolders,
	} {
		if err := next(ctx); err != nil {
			return err
		}
	}
	return nil
}

// empty taints the node and moves its pods, with no reset to follow.
func (d *drainer) empty(ctx workflow.Context) error {
	d.job.Options.Scope = api.ScopeNode
	defer d.startDeadline(ctx)()
	if err := d.taint(ctx); err != nil {
		return err
	}
	return d.awaitTermination(ctx)
}

func (d *drainer) aimAt(planned gpu.PlannedMethod) {
	d.job, d.method = d.job.AimedAt(planned), planned.Method
	d.status.Method, d.status.Affected = planned.Method, gpu.Strings(d.job.Affected)
}

// widen aims the drain at a method. If that moves more pods, they need the DRA driver back to give up their devices.
func (d *drainer) widen(ctx workflow.Context, planned gpu.PlannedMethod) error {
	affected, scope := len(d.job.Affected), d.job.Options.Scope
	d.aimAt(planned)
	movesMore := scope == api.ScopeDevice && (len(d.job.Affected) > affected || d.job.Options.Scope != scope)
	switch {
	case !d.tainted || !movesMore || !d.stopsDRADriver():
		return nil
	case d.baseline.ClientsLackToleration:
		return step.Fail(api.ErrorRefused, "%s would move more pods, and the DRA driver that they need does not tolerate the taint", planned.Method)
	}
	return d.write(ctx, step.OnCluster("Resume the paused clients", 0), step.Cluster.ResumeClients, contract.ResumeInput{Owner: d.owner}, nil)
}

func (d *drainer) stopsDRADriver() bool {
	return slices.Contains(d.baseline.Pausable, contract.DRADriverLabel) || slices.ContainsFunc(d.job.Clients, func(c contract.Client) bool { return c.DRADriver })
}

func (d *drainer) addDevices(devices []gpu.Device) {
	for _, device := range devices {
		if !slices.Contains(gpu.Addresses(d.job.Devices), device.Address) {
			d.job.Devices = append(d.job.Devices, device)
		}
	}
}

func (d *drainer) taint(ctx workflow.Context) error {
	d.enter(ctx, api.PhaseDraining, "")
	return d.mark(ctx, false)
}

// mark is done once. A taint that someone removes later is not put back: the recovery stops.
func (d *drainer) mark(ctx workflow.Context, recordOnly bool) error {
	d.publishWaits(ctx)
	options := step.OnCluster("Taint "+d.owner.Node, 0)
	options.WaitForCancellation = true // or the untaint could overtake it
	for !d.tainted {
		var result contract.TaintResult
		input := contract.TaintInput{Job: d.job, RecordOnly: recordOnly, Reason: d.status.Reason, Validates: d.defaults.Validation != nil}
		if err := d.write(ctx, options, step.Cluster.Taint, input, &result); err != nil {
			return err
		}
		if result.Other == nil {
			d.baseline, d.job.Tolerating, d.tainted = result.Before, result.Tolerating, !recordOnly
			return nil
		}
		if err := d.cleanUpAfter(ctx, result.Other.Owner); err != nil {
			return err
		}
	}
	return nil
}

// cleanUpAfter undoes the marks of a run that has lost its guard. The sweeper cannot, since this run holds the node's lock.
func (d *drainer) cleanUpAfter(ctx workflow.Context, other contract.Owner) error {
	if err := d.write(ctx, step.OnCluster("Wait for the run that tainted the node", 0), step.Cluster.AwaitOwner, other, nil); err != nil {
		return err
	}
	if step.HasChange(ctx, "show-clean-up") {
		defer d.endSteps(ctx)
		d.show(ctx, blocker.Of(api.Blocker{
			Kind: api.BlockerRecovery, Name: cmp.Or(other.WorkflowID, other.Run), Reason: "has closed, and its marks on the node are being undone",
			Hint: "A reset that it sent must end and be checked first. If this lasts, check the agent's pod on the node.",
		}))
	}
	_, err := cleanUp(step.Uncancelled(ctx), other)
	return err
}

func (d *drainer) evict(ctx workflow.Context) error {
	return d.waitForPods(ctx, "Evict pods within their budgets", step.Cluster.Evict)
}

func (d *drainer) awaitTermination(ctx workflow.Context) error {
	return d.waitForPods(ctx, "Wait until the pods are gone", step.Cluster.AwaitTermination)
}

func (d *drainer) awaitClaimRelease(ctx workflow.Context) error {
	d.enter(ctx, api.PhaseAwaitingClaims, "")
	return d.waitForPods(ctx, "Wait until no claim reserves "+listGPUs(d.job.Affected), step.Cluster.AwaitClaimRelease)
}

// waitForPods keeps showing what still blocks the steps that follow.
func (d *drainer) waitForPods(ctx workflow.Context, summary string, activity any) error {
	var left contract.Report
	defer func() { d.show(ctx, left) }()
	return d.wait(ctx, summary, activity, func() any { return d.job }, &left)
}

func (d *drainer) pauseClients(ctx workflow.Context) error {
	return d.pause(ctx, "Pause the GPU's other clients", contract.ClientLabels(d.job.PauseLabels), false)
}

func (d *drainer) pauseDRADriver(ctx workflow.Context) error {
	return d.pause(ctx, "Pause the DRA driver", []string{contract.DRADriverLabel}, true)
}

// pause stops the DRA drivers, or else the other clients, and waits until their pods are gone.
func (d *drainer) pause(ctx workflow.Context, summary string, labels []string, draDrivers bool) error {
	input := contract.PauseInput{Owner: d.owner, Labels: labels}
	for _, client := range d.job.Clients {
		if client.DRADriver == draDrivers && (d.method != api.MethodReboot || client.UsesGPU) {
			input.DaemonSets = append(input.DaemonSets, client.DaemonSet)
		}
	}
	if len(input.DaemonSets) == 0 && !slices.ContainsFunc(labels, func(label string) bool { return slices.Contains(d.baseline.Pausable, label) }) {
		return nil
	}
	if err := d.write(ctx, step.OnCluster(summary, 0), step.Cluster.PauseClients, input, nil); err != nil {
		return err
	}
	return d.awaitTermination(ctx)
}

// confirm reads the cluster live, notes on the Node that the order follows, and returns the time of that read.
func (d *drainer) confirm(ctx workflow.Context, order gpu.Order, owesValidation bool) (checkedAt time.Time, err error) {
	defer d.endSteps(ctx)
	record := contract.ResetRecord{
		Devices: gpu.Select(d.job.Devices, d.job.Affected), Offered: d.baseline,
		VerifyTimeout: time.Duration(d.defaults.VerifyTimeout), Unproven: owesValidation,
	}
	err = d.wait(ctx, "Check pods, claims and the taint once more", step.Cluster.ConfirmDrained, func() any {
		return contract.ConfirmInput{Job: d.job, Method: order.Method, Number: order.Number, Reset: record, Allowed: order.Timeout + resetGrace}
	}, &checkedAt)
	return checkedAt, err
}
