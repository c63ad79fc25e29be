// Package triggers passes faults on to the workflow that takes each node's: from the agent,
// from the cluster's conditions and device taints, and from Alertmanager. That workflow decides.
package triggers

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/gpu-recovery/gpu-recovery/internal/faults"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/machine"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/sleep"
	"github.com/gpu-recovery/gpu-recovery/internal/triage"
)

const (
	// An agent may report every GPU of a large node at once, and after that one fault a second.
	agentBurst = 64
	agentRate  = rate.Limit(1)
	// kernelRetry is how often a kernel log that cannot be read is tried again.
	kernelRetry = 10 * time.Minute
)

// Send signals the workflow that takes a node's faults.
type Send func(ctx context.Context, node, signal string, payload any) error

// WatchHost reports the faults of the agent's node until the context ends. A source that cannot be read is only warned of.
func WatchHost(ctx context.Context, m *machine.Machine, node, root string, log *slog.Logger, send Send) {
	limit := rate.NewLimiter(agentRate, agentBurst)
	from := func(source triage.Source) faults.Report {
		return func(ctx context.Context, f gpu.Fault) error {
			if err := limit.Wait(ctx); err != nil {
				return err
			}
			return send(ctx, node, names.SignalFault, triage.Seen(source, f))
		}
	}
	var watchers sync.WaitGroup
	watchers.Go(func() {
		for ctx.Err() == nil {
			if err := faults.Watch(ctx, root, log, from(triage.FromKernel)); err != nil {
				log.Warn("The kernel log cannot be read, so rules on its lines will not fire; all else works", "error", err)
				_ = sleep.For(ctx, kernelRetry)
			}
		}
	})
	watchers.Go(func() {
		if err := faults.WatchBus(ctx, root, log, m.Bus(), from(triage.FromBus)); err != nil {
			log.Warn("The PCI bus is not watched; all else works", "error", err)
		}
	})
	if m.WantsNVMLEvents() {
		watchers.Go(func() { faults.Relay(ctx, log, m.WatchNVML, from(triage.FromNVML)) })
	}
	watchers.Wait()
}
