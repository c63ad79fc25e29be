package worker

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"go.temporal.io/sdk/client"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

const (
	// tendEvery costs one list request, while no pool's workflow ends and the policy stays.
	tendEvery   = 5 * time.Second
	tendTimeout = time.Minute
)

// poolKeeper starts a pool again whose workflow was ended with a queue, a slot or a pause.
// It also has a paused pool, which is otherwise asleep, look at a new policy.
type poolKeeper struct {
	temporal client.Client
	// tended has how each pool stood when it was last dealt with.
	tended map[string]poolStanding
}

type poolStanding struct {
	run, layout string
	open        bool
}

func keepPools(store *policy.Store, c *temporal, log *slog.Logger, t *tasks) {
	keeper := poolKeeper{temporal: c}
	t.Go(func(ctx context.Context) error {
		return wait.PollUntilContextCancel(ctx, tendEvery, false, warnOnce(log, "Looking after the pools", func(ctx context.Context) error {
			return keeper.tend(ctx, store.Current())
		}))
	})
}

func (k *poolKeeper) tend(ctx context.Context, p *policy.Policy) error {
	ctx, cancel := context.WithTimeout(ctx, tendTimeout)
	defer cancel()
	listed, err := temporalx.ListPools(ctx, k.temporal)
	if err != nil {
		return err
	}
	if k.tended == nil {
		if k.tended, err = k.presumed(ctx, p); err != nil {
			return err
		}
	}
	for name, run := range listed {
		now := poolStanding{run: run.GetExecution().GetRunId(), layout: p.Layout(), open: run.GetCloseTime() == nil}
		if k.tended[name] != now {
			err = errors.Join(err, k.wakeIfBusy(ctx, name, now))
		}
	}
	for name := range k.tended {
		if listed[name] == nil {
			err = errors.Join(err, k.replaceLost(ctx, name))
		}
	}
	return err
}

// presumed is what a worker that has just started goes by: any pool may have been lost while recoveries are open.
func (k *poolKeeper) presumed(ctx context.Context, p *policy.Policy) (map[string]poolStanding, error) {
	open, err := temporalx.ListRuns(ctx, k.temporal, temporalx.OpenRecoveries, 1)
	if err != nil {
		return nil, err
	}
	pools := map[string]poolStanding{}
	for _, name := range p.PoolNames() {
		pools[name] = poolStanding{open: len(open) > 0}
	}
	return pools, nil
}

func (k *poolKeeper) wakeIfBusy(ctx context.Context, name string, now poolStanding) error {
	state, err := temporalx.PoolState(ctx, k.temporal, name)
	if err == nil && state.Busy() && (!now.open || state.Layout != now.layout) {
		err = temporalx.SignalPool(ctx, k.temporal, name, contract.SignalLook, nil)
	}
	if err == nil {
		k.tended[name] = now
	}
	return err
}

// replaceLost starts a pool that Temporal no longer has at all: nothing is left to say whether it had a queue.
func (k *poolKeeper) replaceLost(ctx context.Context, name string) error {
	if k.tended[name].open {
		if err := temporalx.SignalPool(ctx, k.temporal, name, contract.SignalLook, nil); err != nil {
			return err
		}
	}
	delete(k.tended, name)
	return nil
}
