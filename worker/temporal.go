package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.uber.org/fx"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// temporal is a client that connects when first used, so that a process may start before Temporal does.
type temporal struct {
	client.Client
	namespace string
	log       *slog.Logger
	health    *health
	tasks     *tasks
}

func newTemporal(lc fx.Lifecycle, p *process, log *slog.Logger, h *health, t *tasks) (*temporal, error) {
	options, err := p.connect(log)
	if err != nil {
		return nil, err
	}
	if options.MetricsHandler, err = newMetricsHandler(log); err != nil {
		return nil, err
	}
	c, err := client.NewLazyClient(options)
	if err != nil {
		return nil, fmt.Errorf("making the Temporal client: %w", err)
	}
	lc.Append(fx.StopHook(c.Close))
	return &temporal{Client: c, namespace: options.Namespace, log: log, health: h, tasks: t}, nil
}

// poll works on a task queue while the process runs. prepare is called once Temporal answers, before the first task.
func (t *temporal) poll(queue string, options worker.Options, wrapper *temporalx.Interceptor, prepare func(context.Context, worker.Worker)) {
	fatal := make(chan error, 1)
	options.Interceptors = append(options.Interceptors, wrapper)
	options.MaxHeartbeatThrottleInterval = contract.HeartbeatEvery / 2
	options.OnFatalError = func(err error) { fatal <- err }

	var polling atomic.Bool
	t.health.checks = append(t.health.checks, func(ctx context.Context) error {
		if !polling.Load() {
			return errors.New("not polling Temporal yet; see the log")
		}
		_, err := t.CheckHealth(ctx, nil)
		return err
	})
	t.tasks.Go(func(ctx context.Context) error {
		var w worker.Worker
		started := retry(ctx, t.log, "Reaching Temporal", func() error {
			if _, err := t.CheckHealth(ctx, nil); err != nil {
				return err
			}
			w = worker.New(t.Client, queue, options)
			prepare(ctx, w)
			return w.Start()
		})
		if !started {
			return nil
		}
		polling.Store(true)
		select {
		case err := <-fatal:
			return fmt.Errorf("polling %s: %w", queue, err)
		case <-ctx.Done():
			polling.Store(false)
			w.Stop()
			return nil
		}
	})
}
