// Package recovery holds the GPURecovery workflow, its guard and its plan. This file is the runbook.
package recovery

import (
	"encoding/json"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// recovery is one run. Its parts keep their own state.
type recovery struct {
	*tracker
	drain *drainer

	request    api.Request
	settings   contract.Settings
	inspection gpu.Inspection
	// inspecting is set while an inspection that was asked for ahead has yet to be read.
	inspecting *question
	approved   bool
	// part is set when a rollout started it, and approvedAll once that rollout is approved.
	part        *contract.RolloutPart
	approvedAll bool
	// rolloutApproval is noted only if the recovery comes to a gate.
	rolloutApproval api.Action
	// withdrawn says why its rule took it back, before it had touched the node.
	withdrawn string
	// orders counts the reset orders that were sent to the agent.
	orders int
}

// Workflow is GPURecovery. It decodes its own input, to refuse a bad one by name.
func Workflow(ctx workflow.Context, input json.RawMessage) (api.Status, error) {
	r := newRecovery(ctx)
	ctx, err := r.listen(ctx)
	if err == nil {
		err = r.accept(ctx, input)
	}
	if err == nil {
		r.joinRollout(ctx)
		err = r.recoverGPUs(ctx)
	}
	status, err := r.end(ctx, err)
	r.recordEnd(ctx)
	r.actions.Flush(ctx)
	return status, err
}

// recoverGPUs returns nil only when a reset ran and the GPUs then passed every check.
func (r *recovery) recoverGPUs(ctx workflow.Context) (err error) {
	if err := r.inspectNode(ctx); err != nil {
		return err
	}
	if err := r.awaitTurn(ctx); err != nil { // approval, a slot in the pool, the node's lock
		return err
	}
	if err := r.inspectGPUs(ctx); err != nil {
		return err
	}
	if err := r.standDownIfOvertaken(ctx); err != nil {
		return err
	}
	r.announceRuledOut(ctx)
	r.noteRolloutsApproval(ctx, r.methods()[0])
	r.recordStart(ctx)
	// Deferred before the taint: a write that timed out may still have landed.
	defer func() { err = r.untaint(ctx, err) }()
	if r.ruleOnlyQuarantines() {
		return r.drainAndQuarantine(ctx)
	}

	var failed *verdict // the latest reset that touched the GPUs and did not recover them
	for _, planned := range r.inspection.Ladder {
		var v verdict
		if v, err = r.try(ctx, planned); err != nil {
			break // a cancel, a timeout or a lost taint, before this method touched anything
		}
		switch v.kind {
		case recovered:
			return r.quarantineOffenders(ctx)
		case quarantine:
			return r.quarantine(ctx, v, nil)
		case escalate:
			failed = &v
		case refused:
			err = step.Fail(api.ErrorRefused, "%s", v.reason)
		}
	}
	if failed != nil {
		return r.quarantine(ctx, *failed, err)
	}
	return err
}

// verdict is what one attempt decided.
type verdict struct {
	kind   verdictKind
	reason string
	// gpus are those that the attempt reached.
	gpus []gpu.Address
	// agentSilent spares the wait for a diagnosis.
	agentSilent bool
}

type verdictKind int

const (
	// quarantine means that no stronger method may follow. The reset hung or was interrupted, the
	// checks could not be made, or one failed after the taint had to come off for the GPU's clients.
	quarantine verdictKind = iota
	// escalate means that the reset or a check failed, and the next method may be tried.
	escalate
	// refused means that the agent would not try the method, and touched nothing.
	refused
	// recovered means that the reset ran and every check passed.
	recovered
)
