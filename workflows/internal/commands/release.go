package commands

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/audit"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// validationGrace covers a restart of the worker while the Job runs.
const validationGrace = time.Minute

// Release checks a node's GPUs, and lifts its quarantine and its fence.
func Release(ctx workflow.Context, input json.RawMessage) (released api.Released, err error) {
	var order api.Release
	if err := request.Decode(input, &order); err != nil {
		return released, step.BadInput(err)
	}
	if order.Node, err = request.NodeName(order.Node); err != nil {
		return released, step.BadInput(err)
	}
	order.Intent = cmp.Or(request.CleanIntent(order.Intent), audit.InMemo(ctx))
	lift := step.OnCluster("Lift the quarantine of "+order.Node, step.CommandTimeout)
	if !step.HasChange(ctx, "check-before-release") {
		err = step.Start(ctx, lift, step.Cluster.LiftQuarantine, order.Node).Get(ctx, &released)
		return released, step.Unwrapped(err)
	}

	r := &release{}
	if err := workflow.SetQueryHandler(ctx, contract.QueryReleaseStep, func() (string, error) { return r.doing, nil }); err != nil {
		return released, err
	}
	if err := step.Start(ctx, step.OnCluster("Check node "+order.Node, step.CommandTimeout), step.Cluster.ViewRelease, order).Get(ctx, &r.Withheld); err != nil {
		return released, step.Unwrapped(err)
	}
	released = api.Released{Node: order.Node, Lifted: !r.Empty(), Reason: r.Reason()}
	switch {
	case r.Empty(): // DeviceTaintRules may still be left to delete
	case order.Force:
		released.Note = "nothing was checked, as the release was forced"
	default:
		if released.Note, err = r.check(ctx); err != nil {
			return released, step.Unwrapped(err)
		}
		released.Checked, released.Checks = len(r.checks) > 0, r.checks
	}
	back := contract.ReturnInput{Checked: r.Withheld, Force: order.Force, Note: released.Note, Intent: order.Intent, Began: workflow.GetInfo(ctx).WorkflowStartTime}
	err = step.Start(ctx, lift, step.Cluster.ReturnToService, back).Get(ctx, nil)
	return released, step.Unwrapped(err)
}

type release struct {
	contract.Withheld
	checks []api.Check
	doing  string
}

// check returns what was checked, in words, or the refusal.
func (r *release) check(ctx workflow.Context) (note string, _ error) {
	// Whatever lifts the node's taint puts all its GPUs to work.
	input := contract.CheckInput{GPUs: r.GPUs(), All: !r.DevicesOnly()}
	var found gpu.Examination
	err := step.Start(ctx, askBriefly(r.Owner.Node, "Check the GPUs"), step.Agent.CheckGPUs, input).Get(ctx, &found)
	if why := whyNoAnswer(err); why != "" {
		return "nothing was checked, as " + why, nil
	}
	if err := r.judge("the agent's checks", found.Checks, err); err != nil {
		return "", err
	}
	note = fmt.Sprintf("%d GPU(s) passed the agent's checks", len(found.Devices))
	switch {
	case r.Validation == nil:
		return note, nil
	case r.DevicesOnly():
		return note + ". The validation Job was not run, as no pod can be given a quarantined device", nil
	}
	return note + " and the validation Job", r.validate(ctx, found.Devices)
}

func (r *release) validate(ctx workflow.Context, devices []gpu.Device) error {
	input := contract.ValidationInput{Owner: r.Owner, Spec: *r.Validation, GPUs: gpu.Strings(gpu.Addresses(devices))}
	for _, device := range devices {
		input.Groups = append(input.Groups, device.Groups...)
	}
	limit := r.Validation.Timeout.Or(contract.DefaultValidationTimeout)
	r.doing = "Running the validation Job, for at most " + text.Duration(limit)
	var checks []api.Check
	err := step.Start(ctx, step.OnCluster("Run the validation Job", limit+validationGrace), step.Cluster.ValidateRelease, input).Get(ctx, &checks)
	return r.judge("the check validation", checks, err)
}

// judge refuses the release unless the checks were made, and passed.
func (r *release) judge(what string, checks []api.Check, err error) error {
	const refusal = "%s was not released: %s. To release it all the same: gpu-recovery release %[1]s --force"
	if temporal.IsCanceledError(err) {
		return err
	} else if err != nil {
		return step.Fail(api.ErrorRefused, refusal, r.Owner.Node, what+" could not be made: "+step.MessageOf(err))
	}
	r.checks = append(r.checks, checks...)
	failures := text.Map(contract.FailedChecks(checks), func(c api.Check) string {
		return strings.TrimSpace(fmt.Sprintf("%s %s (%s)", c.GPU, c.Name, text.Line(c.Detail, 300)))
	})
	if len(failures) > 0 {
		return step.Fail(api.ErrorCheckFailed, refusal, r.Owner.Node, "these checks failed: "+text.List(failures, 8))
	}
	return nil
}
