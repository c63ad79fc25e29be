// Package worker assembles the two processes, the worker and the agent, with fx.
// Its Go API is not stable; programs use package api.
package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"
	"go.uber.org/dig"
	"go.uber.org/fx"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/gpu-recovery/gpu-recovery/internal/await"
)

// Commands returns `gpu-recovery worker` and `gpu-recovery agent`.
func Commands(version string) []*cobra.Command {
	return []*cobra.Command{workerCommand(version), agentCommand(version)}
}

// process holds the version and the flags that both commands share.
type process struct {
	version  string
	listen   string
	logLevel string
	// connect gives the options of the connection to Temporal.
	connect func(*slog.Logger) (client.Options, error)
}

func (p *process) addFlags(cmd *cobra.Command, listen string) {
	cmd.Flags().StringVar(&p.listen, "listen", listen, "address of /healthz, /readyz and /metrics; port 0 picks a free one")
	cmd.Flags().StringVar(&p.logLevel, "log-level", "info", "debug, info, warn or error")
}

// run serves until the context ends, then stops within the timeout.
func (p *process) run(ctx context.Context, stopTimeout time.Duration, module fx.Option) error {
	var level slog.Level
	if err := level.UnmarshalText([]byte(p.logLevel)); err != nil {
		return fmt.Errorf("--log-level %q: want debug, info, warn or error", p.logLevel)
	}
	log := slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	klog.SetSlogLogger(log)

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	app := fx.New(
		fx.NopLogger,
		fx.Supply(log, p),
		fx.Provide(
			func() context.Context { return ctx },
			func(lc fx.Lifecycle) *tasks { return &tasks{lifecycle: lc, fail: fail} },
			newHealth, newTemporal,
		),
		module,
	)
	if err := app.Start(ctx); err != nil {
		return dig.RootCause(err)
	}
	<-ctx.Done()
	log.Info("Stopping")
	stopCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	err := app.Stop(stopCtx)
	if fatal, ok := errors.AsType[fatalError](context.Cause(ctx)); ok {
		return errors.Join(fatal.error, err)
	}
	return err
}

type fatalError struct{ error }

// tasks runs loops for as long as the process does.
type tasks struct {
	lifecycle fx.Lifecycle
	fail      context.CancelCauseFunc
}

// Go runs the loop from start to stop. An error from it ends the process.
func (t *tasks) Go(loop func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	t.lifecycle.Append(fx.StartStopHook(
		func() {
			running.Go(func() {
				if err := loop(ctx); err != nil && ctx.Err() == nil {
					t.fail(fatalError{err})
				}
			})
		},
		func() {
			cancel()
			running.Wait()
		},
	))
}

// retry calls try until it succeeds or the context ends, and logs each failure.
func retry(ctx context.Context, log *slog.Logger, what string, try func() error) bool {
	return await.Until(ctx, 250*time.Millisecond, 10*time.Second, func() bool {
		err := try()
		if err != nil && ctx.Err() == nil {
			log.Warn(what+" failed, and is tried again", "error", err)
		}
		return err == nil
	}) == nil
}

// warnOnce makes a chore fit to be polled for good. Of failures in a row it logs the first.
func warnOnce(log *slog.Logger, what string, chore func(context.Context) error) wait.ConditionWithContextFunc {
	failing := false
	return func(ctx context.Context) (bool, error) {
		err := chore(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			log.Warn(what+" failed, and is tried again", "error", err)
		}
		failing = err != nil
		return false, nil
	}
}
