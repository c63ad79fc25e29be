package starter

import (
	"context"
	"errors"
	"slices"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// phaseOfActivity has the activities that tell a recovery's phase where no search attribute does.
var phaseOfActivity = map[string]api.Phase{
	"InspectNode": api.PhaseInspecting,
	"JoinPool":    api.PhaseQueued, "AwaitLock": api.PhaseQueued,
	"Taint": api.PhaseDraining, "Evict": api.PhaseDraining, "AwaitTermination": api.PhaseDraining,
	"AwaitClaimRelease": api.PhaseAwaitingClaims,
	"Reset":             api.PhaseResetting,
	"Verify":            api.PhaseVerifying, "AwaitNodeReady": api.PhaseVerifying, "AwaitOffered": api.PhaseVerifying, "RunValidation": api.PhaseVerifying,
	"Quarantine": api.PhaseReleasing, "Untaint": api.PhaseReleasing,
}

// lastKnown is what Temporal alone can tell of an open recovery that did not answer, for that cause.
func (r remote) lastKnown(ctx context.Context, e execution, cause error) api.Status {
	var pending []*workflowpb.PendingActivityInfo
	if described, err := r.DescribeWorkflow(ctx, e.id(), e.run()); err == nil { // a list may be behind
		e, pending = execution{described.RawResponse.GetWorkflowExecutionInfo()}, described.RawResponse.GetPendingActivities()
	}
	if !e.open() {
		return e.summary()
	}
	return e.unanswered(pending, cause)
}

func (e execution) unanswered(pending []*workflowpb.PendingActivityInfo, cause error) api.Status {
	status := e.summary()
	status.PhaseSince, status.PhaseSeconds = time.Time{}, nil // the memo's are from its start
	for _, activity := range pending {
		if phase := phaseOfActivity[activity.GetActivityType().GetName()]; phase != "" && e.indexed(api.SearchPhase) == "" {
			status.Phase = phase
		}
	}
	known := "this is the last known phase"
	if status.Phase == api.PhaseUnknown {
		known = "its phase is not known"
	}
	status.Blockers = append(status.Blockers, e.wait().Blockers...)
	if !errors.Is(cause, errNoWorker) {
		status.Message = "It does not answer (" + cause.Error() + "), so " + known
		return status
	}
	for i := range status.Blockers {
		status.Blockers[i].Hint = "" // nothing that they advise has an effect without a worker
	}
	status.NoWorker, status.Message = true, "No worker answers, so "+known
	status.Blockers = slices.Insert(status.Blockers, 0, api.Blocker{
		Kind: api.BlockerWorker, Name: "none is running", Reason: "no worker answers, so nothing moves", Hint: "To go on: " + startAWorker + ".",
	})
	return status
}
