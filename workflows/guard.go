package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/wire"
)

// unrecordedPatience is how long the agent is asked about a taint that has no record beside it.
const unrecordedPatience = 5 * time.Second

// guardNode is a node's lock while it is open. Terminate and workflow timeouts run no
// code in a recovery, but they do cancel its guard, which then undoes what is left.
func guardNode(ctx workflow.Context, guard marks.Guard) error {
	if !guard.Sweep {
		workflow.SetCurrentDetails(ctx, "Holds the lock for "+markdown(guard.Owner.WorkflowID)+", and cleans up after it. Do not terminate.")
		ctx.Done().Receive(ctx, nil)
	}
	ctx = uncancelled(ctx)
	if err := cleanUp(ctx, guard.Owner); err != nil || guard.Pool == "" {
		return err
	}
	return execute(ctx, onCluster("Return the slot to pool "+guard.Pool, 0), cluster.ReturnSlot, guard).Get(ctx, nil)
}

// cleanUp undoes what a closed run has left on its node.
func cleanUp(ctx workflow.Context, owner marks.Owner) error {
	var record *marks.Record
	if err := execute(ctx, onCluster("Look for leftovers on "+owner.Node, 0), cluster.ReadMarks, owner).Get(ctx, &record); err != nil || record == nil {
		return err
	}
	owner = record.Owner
	if doubt := settleReset(ctx, record); doubt != "" {
		input := wire.QuarantineInput{Owner: owner, Reason: "its recovery was cut off, and " + doubt}
		if record.Reset != nil {
			input.GPUs = gpu.Addresses(record.Reset.Devices)
		}
		if err := execute(ctx, onCluster("Quarantine", 0), cluster.Quarantine, input).Get(ctx, nil); err != nil {
			return err
		}
	}
	return execute(ctx, onCluster("Untaint "+owner.Node, 0), cluster.Untaint, wire.Announcement{Owner: owner, Event: kube.Event{
		Key: owner.Run, Reason: "GPURecoveryCleanedUp", Warning: true,
		Message: "Undid what run " + owner.Run + " had left on the node; it had closed, or was unknown",
	}}).Get(ctx, nil)
}

// settleReset waits until no reset of the run is running or can begin, and says why its GPUs are in doubt, if they are.
func settleReset(ctx workflow.Context, record *marks.Record) (doubt string) {
	patience := unrecordedPatience
	switch {
	case record.Reset != nil:
		patience = max(record.Reset.Deadline.Sub(workflow.Now(ctx)), resetGrace)
	case record.WorkflowID != "":
		return "" // no reset was ever sent
	}
	var attempt *api.Attempt
	err := execute(ctx, onAgent(record.Node, "Let the reset finish, and refuse later ones", patience), agent.Fence, record.Run).Get(ctx, &attempt)
	switch {
	case err != nil && record.Reset != nil:
		return "the agent did not say, by the reset's deadline, how the reset ended"
	case attempt == nil:
		return ""
	case attempt.Outcome != api.OutcomeDone || record.Reset == nil || record.Reset.Unproven:
		return doubtAfter(*attempt)
	}
	return checkOnBehalf(ctx, record, *attempt)
}

// checkOnBehalf verifies a reset just as its recovery would have.
func checkOnBehalf(ctx workflow.Context, record *marks.Record, attempt api.Attempt) (doubt string) {
	reset, affected := record.Reset, gpu.Addresses(record.Reset.Devices)
	r := &recovery{
		job: drain.Job{Owner: record.Owner, Devices: reset.Devices, Affected: affected}, before: reset.Offered,
		status:  api.Status{Phase: api.PhaseVerifying, Node: record.Node, Affected: gpu.Strings(affected), Attempts: []api.Attempt{attempt}},
		tainted: attempt.Method != api.MethodReflash, doubt: doubtAfter(attempt),
	}
	r.settings.Defaults.VerifyTimeout = policy.Duration(reset.VerifyTimeout)
	_ = r.check(ctx, gpu.Rung{Method: attempt.Method}) // the steps that follow find a node that is gone by themselves
	return r.doubt
}
