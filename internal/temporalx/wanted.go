package temporalx

import (
	"context"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// StillWanted asks Temporal whether this very attempt of the activity is still awaited. A task can outlive
// its workflow in a stalled link or a frozen process, and its context learns of that only seconds later.
func StillWanted(ctx context.Context) error {
	asked := time.Now()
	limited, cancel := context.WithTimeout(ctx, contract.ProofLasts)
	defer cancel()
	// The activity package's own heartbeat is batched, and returns no answer.
	err := activity.GetClient(ctx).RecordActivityHeartbeat(limited, activity.GetInfo(ctx).TaskToken)
	if err == nil && time.Since(asked) > contract.ProofLasts {
		err = context.DeadlineExceeded // the process was frozen with the answer in hand
	}
	if err != nil {
		return fmt.Errorf("%w: %s", contract.ErrUnconfirmed, err.Error()) // as text, or the SDK would take a cancel in it for this step's own
	}
	noteHeartbeat(ctx, asked)
	return nil
}

// AgeOf is StillWanted, and also returns at most how long ago a time on Temporal's clock was.
// It reads that clock from the heartbeat's stamp, so this machine's does not matter.
func AgeOf(ctx context.Context, then time.Time) (time.Duration, error) {
	asked, info := time.Now(), activity.GetInfo(ctx)
	if err := StillWanted(ctx); err != nil {
		return 0, err
	}
	limited, cancel := context.WithTimeout(ctx, contract.ProofLasts)
	defer cancel()
	described, err := activity.GetClient(ctx).DescribeWorkflow(limited, info.WorkflowExecution.ID, info.WorkflowExecution.RunID)
	if err != nil {
		return 0, fmt.Errorf("%w: %w", contract.ErrUnconfirmed, err)
	}
	for _, pending := range described.RawResponse.GetPendingActivities() {
		if pending.GetActivityId() == info.ActivityID && pending.GetLastHeartbeatTime() != nil {
			return pending.GetLastHeartbeatTime().AsTime().Sub(then) + time.Since(asked), nil
		}
	}
	return 0, contract.ErrUnconfirmed
}
