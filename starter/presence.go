package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

const (
	// doubtAfter is how long a query may take before the command looks whether any worker is there.
	doubtAfter = 300 * time.Millisecond
	// pingTimeout is the silence that counts as no worker. Temporal goes on listing a dead one for minutes.
	pingTimeout = 5 * time.Second
	// pingEvery sends another, since Temporal may have given a ping to a worker whose machine is gone.
	pingEvery = time.Second

	startAWorker = "start `gpu-recovery worker`, or check the worker's pods"
)

var errNoWorker = errors.New("no worker answers")

// presence is what a command knows of the workers. It looks at most once.
type presence struct {
	// answered is set by any answer of a worker, and gone once a look has found none.
	answered, gone atomic.Bool
	look           func()
}

// afresh forgets what is known of the workers. A command that goes on for long calls it in each round.
func (r remote) afresh(ctx context.Context) remote {
	r.workers = &presence{}
	r.workers.look = sync.OnceFunc(func() { r.workers.gone.Store(r.isAbsent(ctx) && !r.workers.answered.Load()) })
	return r
}

// missingWorker returns errNoWorker if none runs. When it cannot tell, it returns nil.
func (r remote) missingWorker() error {
	if !r.workers.answered.Load() {
		r.workers.look()
	}
	if !r.workers.gone.Load() {
		return nil
	}
	return fmt.Errorf("%w in namespace %s at %s: %s", errNoWorker, r.namespace, r.address, startAWorker)
}

// warnIfNoWorker is for a command that has an answer all the same.
func (r remote) warnIfNoWorker(cmd *cobra.Command) (missing bool) {
	err := r.missingWorker()
	if err != nil {
		cmd.PrintErrf("Warning: %v. Until then no recovery starts or moves, and phases are the last known.\n", err)
	}
	return err != nil
}

// viaWorker makes a call that a worker must answer, and gives it up with errNoWorker once it is plain that none will.
func (r remote) viaWorker(ctx context.Context, call func(context.Context) error) error {
	if r.workers.gone.Load() {
		return r.missingWorker()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		if await.Sleep(ctx, doubtAfter) == nil && r.missingWorker() != nil {
			cancel()
		}
	}()
	began := time.Now()
	err := call(ctx)
	if err == nil {
		r.workers.answered.Store(true)
		return nil
	}
	if isUnpolled(err) || time.Since(began) >= doubtAfter {
		return cmp.Or(r.missingWorker(), err)
	}
	return err
}

// isUnpolled is how Temporal fails a query when it has seen no poller lately.
func isUnpolled(err error) bool {
	_, unpolled := errors.AsType[*serviceerror.FailedPrecondition](err)
	return unpolled
}

// isPolled waits a little, since a worker is ready a moment before its first poll arrives.
func (r remote) isPolled(ctx context.Context) (bool, error) {
	err := wait.ExponentialBackoffWithContext(ctx, wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Steps: 5}, func(ctx context.Context) (bool, error) {
		queue, err := r.DescribeTaskQueue(ctx, api.TaskQueue, enumspb.TASK_QUEUE_TYPE_WORKFLOW)
		return len(queue.GetPollers()) > 0, err
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return false, nil
	}
	return err == nil, err
}

// isAbsent also takes a failed ping for a worker: an older one has no desk, or refuses its query.
func (r remote) isAbsent(ctx context.Context) bool {
	if polled, err := r.isPolled(ctx); !polled {
		return err == nil
	}
	pings, heard := context.WithCancel(ctx)
	defer heard()
	for range pingTimeout / pingEvery {
		go func() {
			if !isUnpolled(temporalx.AskDesk(pings, r, contract.QueryPing, contract.Question{}, &struct{}{})) {
				heard()
			}
		}()
		if await.Sleep(pings, pingEvery) != nil {
			return false
		}
	}
	return true
}
