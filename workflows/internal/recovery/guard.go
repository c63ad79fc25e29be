package recovery

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// bareTaintTimeout is how long the agent is asked about a taint that has no record beside it.
const bareTaintTimeout = 5 * time.Second

// Guard is the GPURecoveryGuard workflow, and the node's lock while it is open. Terminate and workflow
// timeouts run no code in a recovery, but they do cancel its guard, which then undoes what is left.
// It returns the reset that it has proven good, if any.
func Guard(ctx workflow.Context, guard contract.GuardInput) (*contract.Cover, error) {
	if !guard.Sweep {
		workflow.SetCurrentDetails(ctx, "Holds the lock for "+step.Markdown(guard.Owner.WorkflowID)+", and cleans up after it. Do not terminate.")
		ctx.Done().Receive(ctx, nil)
	}
	ctx = step.Uncancelled(ctx)
	answered, err := cleanUp(ctx, guard.Owner)
	if err != nil || guard.Pool == "" {
		return answered, err
	}
	return answered, step.Start(ctx, step.OnCluster("Return the slot to pool "+guard.Pool, 0), step.Cluster.ReturnSlot, guard).Get(ctx, nil)
}

// cleanUp undoes what a closed run has left on its node. It quarantines first, unless the run's last reset proves good.
func cleanUp(ctx workflow.Context, owner contract.Owner) (answered *contract.Cover, _ error) {
	var record *contract.UndoRecord
	if err := step.Start(ctx, step.OnCluster("Look for leftovers on "+owner.Node, 0), step.Cluster.ReadMarks, owner).Get(ctx, &record); err != nil || record == nil {
		return nil, err
	}
	owner = record.Owner
	if v, attempt, touched := settleReset(ctx, record); touched && v.kind == recovered {
		answered = resetCover(owner, gpu.Strings(gpu.Addresses(record.Reset.Devices)), []api.Attempt{*attempt})
	} else if touched {
		input := contract.QuarantineInput{Owner: owner, Reason: "its recovery was cut off, and " + v.reason, GPUs: v.gpus}
		if record.Reset != nil {
			input.BootID = record.Reset.Offered.BootID
		}
		if err := step.Start(ctx, step.OnCluster("Quarantine", 0), step.Cluster.Quarantine, input).Get(ctx, nil); err != nil {
			return nil, err
		}
	}
	ending := contract.Announcement{Owner: owner, Event: contract.Event{
		Key: owner.Run, Reason: "GPURecoveryCleanedUp", Warning: true,
		Message: "Undid what run " + owner.Run + " had left on the node; it had closed, or was unknown",
	}}
	return answered, step.Start(ctx, step.OnCluster("Untaint "+owner.Node, 0), step.Cluster.Untaint, contract.UntaintInput{Announcement: ending, Answered: answered}).Get(ctx, nil)
}

// settleReset waits until no reset of the run is running or can begin, and judges the last one, if there was any.
func settleReset(ctx workflow.Context, record *contract.UndoRecord) (v verdict, attempt *api.Attempt, touched bool) {
	sent, timeout := record.Reset, bareTaintTimeout
	var gpus []gpu.Address
	switch {
	case sent != nil:
		gpus, timeout = gpu.Addresses(sent.Devices), max(sent.Deadline.Sub(workflow.Now(ctx)), resetGrace)
	case record.WorkflowID != "":
		return v, nil, false // no order was ever sent
	}
	fence := func(options workflow.ActivityOptions) error {
		return step.Start(ctx, options, step.Agent.Fence, record.Run).Get(ctx, &attempt)
	}
	var err error
	if options := step.OnAgent(record.Node, "Let the reset finish, and refuse later ones", timeout); sent == nil {
		err = fence(options)
	} else {
		err = step.AskAgain(ctx, options, step.ToAnswer, fence)
	}
	switch {
	case err != nil && sent != nil:
		return verdict{kind: quarantine, reason: "the agent did not say, by the reset's deadline, how the reset ended", gpus: gpus}, nil, true
	case attempt == nil:
		return v, nil, false
	case attempt.Outcome != api.OutcomeDone || sent == nil || sent.Unproven:
		return judgeReset(*attempt, gpus), attempt, true
	}
	return verifier{
		tracker: newTracker(ctx, record.Owner, api.PhaseVerifying), job: contract.DrainJob{Owner: record.Owner, Devices: sent.Devices, Affected: gpus},
		baseline: sent.Offered, tainted: attempt.Method != api.MethodReflash, timeout: contract.Duration(sent.VerifyTimeout),
	}.verify(ctx, []api.Attempt{*attempt}), attempt, true
}
