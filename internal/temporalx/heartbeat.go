package temporalx

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// heart keeps one attempt of an activity alive in Temporal, and has the SDK cancel it once it is no longer awaited.
type heart struct {
	info activity.Info
	last atomic.Pointer[time.Time]
}

type heartKey struct{}

func newHeart(ctx context.Context) (context.Context, *heart) {
	h := &heart{info: activity.GetInfo(ctx)}
	h.last.Store(new(time.Now()))
	return context.WithValue(ctx, heartKey{}, h), h
}

// noteHeartbeat counts a heartbeat that the activity has sent for a reason of its own.
func noteHeartbeat(ctx context.Context, sent time.Time) {
	if h, ok := ctx.Value(heartKey{}).(*heart); ok {
		h.last.Store(&sent)
	}
}

func (h *heart) quiet() bool { return h.info.HeartbeatTimeout == contract.QuietTimeout }

// beat runs until the context ends.
func (h *heart) beat(ctx context.Context) {
	every := contract.HeartbeatEvery
	if !h.quiet() {
		every = max(every, h.info.HeartbeatTimeout/4)
	}
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if !h.quiet() || time.Since(*h.last.Load()) >= contract.QuietTimeout/2 || h.isGivenUp(ctx) {
			h.last.Store(new(time.Now()))
			activity.RecordHeartbeat(ctx)
		}
	}
}

// isGivenUp learns what a heartbeat would, by a read, which Temporal Cloud does not bill.
func (h *heart) isGivenUp(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, contract.HeartbeatEvery)
	defer cancel()
	steps, _, err := startedSteps(ctx, activity.GetClient(ctx), h.info.WorkflowExecution.ID, h.info.WorkflowExecution.RunID)
	return err == nil && !slices.ContainsFunc(steps, func(step *workflowpb.PendingActivityInfo) bool {
		return step.GetActivityId() == h.info.ActivityID && step.GetAttempt() == h.info.Attempt
	})
}

// startedSteps returns the activities that a run, or a workflow's latest, has handed to a worker and still waits for.
func startedSteps(ctx context.Context, temporal client.Client, workflowID, run string) (_ []*workflowpb.PendingActivityInfo, ofRun string, _ error) {
	described, err := temporal.DescribeWorkflow(ctx, workflowID, run)
	if err != nil || described.WorkflowCloseTime != nil {
		return nil, "", IgnoreNotFound(err)
	}
	return slices.DeleteFunc(described.RawResponse.GetPendingActivities(), func(step *workflowpb.PendingActivityInfo) bool {
		return step.GetState() != enumspb.PENDING_ACTIVITY_STATE_STARTED
	}), described.WorkflowExecution.RunID, nil
}
