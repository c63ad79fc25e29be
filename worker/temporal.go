package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.uber.org/fx"
	"google.golang.org/grpc"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

const reachTimeout = 10 * time.Second

// temporal is a client that connects when first used, so that a process may start before Temporal does.
type temporal struct {
	client.Client
	namespace string
	log       *slog.Logger
	health    *health
	tasks     *tasks
	polls     *temporalx.Polls
}

func newTemporal(lc fx.Lifecycle, p *process, log *slog.Logger, h *health, t *tasks) (*temporal, error) {
	options, err := p.connect(log)
	if err != nil {
		return nil, err
	}
	if options.MetricsHandler, err = newMetricsHandler(log); err != nil {
		return nil, err
	}
	// Only doctor uses the limit, but a typo in it should show now.
	if _, err := temporalx.PollerLimit(); err != nil {
		return nil, err
	}
	polls := &temporalx.Polls{}
	options.ConnectionOptions.DialOptions = append(options.ConnectionOptions.DialOptions, grpc.WithChainUnaryInterceptor(polls.Intercept))
	c, err := client.NewLazyClient(options)
	if err != nil {
		return nil, fmt.Errorf("making the Temporal client: %w", err)
	}
	lc.Append(fx.StopHook(c.Close))
	return &temporal{Client: c, namespace: options.Namespace, log: log, health: h, tasks: t, polls: polls}, nil
}

// reach makes a call within the namespace. Temporal Cloud refuses the health service to an API key.
func (t *temporal) reach(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	if _, err := t.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: t.namespace}); err != nil {
		return fmt.Errorf("asking Temporal for namespace %s: %s: %w", t.namespace, serviceerror.ToStatus(err).Code(), err)
	}
	return nil
}

// answers takes a rate limit for an answer, so that a busy Temporal does not make the process flap.
func (t *temporal) answers(ctx context.Context) error {
	err := t.reach(ctx)
	if _, busy := errors.AsType[*serviceerror.ResourceExhausted](err); busy {
		return nil
	}
	return err
}

// poll works on a task queue while the process runs. prepare is called once Temporal answers, before the first task.
func (t *temporal) poll(queue string, options worker.Options, wrapper *temporalx.Interceptor, prepare func(context.Context, worker.Worker)) {
	fatal := make(chan error, 1)
	options.Interceptors = append(options.Interceptors, wrapper)
	options.MaxHeartbeatThrottleInterval = contract.HeartbeatEvery / 2
	options.OnFatalError = func(err error) { fatal <- err }

	t.polls.Watch(queue)
	var notPolling atomic.Pointer[error]
	notPolling.Store(new(errors.New("not polling Temporal yet")))
	t.health.checks = append(t.health.checks, func(context.Context) error { return cmp.Or(*notPolling.Load(), t.polls.Ready()) })
	// Asking shows a silent Temporal sooner than polls do. Workers are few enough to ask at each probe, and agents are not.
	if !options.DisableWorkflowWorker {
		t.health.checks = append(t.health.checks, t.answers)
	}
	t.tasks.Go(func(ctx context.Context) error {
		var w worker.Worker
		started := retry(ctx, t.log, "Reaching Temporal", func() error {
			err := t.reach(ctx)
			if err == nil {
				w = worker.New(t.Client, queue, options)
				prepare(ctx, w)
				err = w.Start()
			}
			notPolling.Store(&err)
			return err
		})
		if !started {
			return nil
		}
		select {
		case err := <-fatal:
			return fmt.Errorf("polling %s: %w", queue, err)
		case <-ctx.Done():
			notPolling.Store(new(errors.New("stopping")))
			w.Stop()
			return nil
		}
	})
}
