package temporalx

import (
	"context"
	"errors"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
)

// A step that has failed this often is shown as a blocker.
const attemptWorthReporting = 3

var errWorkerStopping = retryAtOnce("WorkerStopping", "the worker is stopping; another takes this step over")

// Interceptor gives every activity a heartbeat, ends its wait when the worker
// stops, and reports it to its recovery when it keeps failing.
type Interceptor struct {
	interceptor.WorkerInterceptorBase
	// APIServerReady and Takeover are nil in an agent.
	APIServerReady func(context.Context) error
	Takeover       *Takeover
}

// InterceptActivity implements interceptor.WorkerInterceptor.
func (i *Interceptor) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &activityInterceptor{interceptor.ActivityInboundInterceptorBase{Next: next}, i}
}

type activityInterceptor struct {
	interceptor.ActivityInboundInterceptorBase
	*Interceptor
}

func (a *activityInterceptor) ExecuteActivity(outer context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	info := activity.GetInfo(outer)
	if info.IsLocalActivity {
		return a.Next.ExecuteActivity(outer, in)
	}
	ctx, heart := newHeart(outer)
	if heart.quiet() && a.Takeover != nil {
		defer a.Takeover.hold(info)()
	}
	beating, stopBeating := context.WithCancel(context.WithoutCancel(ctx))
	defer stopBeating()
	go heart.beat(beating)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-ctx.Done():
		case <-activity.GetWorkerStopChannel(outer):
			cancel(errWorkerStopping)
		}
	}()

	result, err := a.execute(ctx, in)
	switch {
	case err == nil:
	case errors.Is(context.Cause(ctx), errWorkerStopping):
		err = errWorkerStopping
	case outer.Err() != nil:
		err = outer.Err()
	case info.Attempt == attemptWorthReporting && info.WorkflowType.Name == api.RecoveryWorkflow:
		_ = SignalProgress(ctx, blocker.Of(api.Blocker{ // the step's own error matters more
			Kind: api.BlockerStep, Name: info.ActivityType.Name, Reason: err.Error(), Hint: "It is retried by itself.",
		}))
	}
	return result, err
}

// execute retries a Forbidden error once the API server is ready, since one that has just started denies everything.
func (a *activityInterceptor) execute(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	result, err := a.Next.ExecuteActivity(ctx, in)
	if denial, ok := errors.AsType[*temporal.ApplicationError](err); !ok || denial.Type() != api.ErrorForbidden || a.APIServerReady == nil {
		return result, err
	}
	if err := a.APIServerReady(ctx); err != nil {
		return nil, err
	}
	return a.Next.ExecuteActivity(ctx, in)
}
