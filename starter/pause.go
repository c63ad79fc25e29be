package starter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// poolsTimeout is how long a stop waits for a worker to name the pools, before it goes by what Temporal lists.
const poolsTimeout = 3 * time.Second

func poolSignalCommand(signal, short string) *cobra.Command {
	cmd := &cobra.Command{Use: signal + " NAME|--all", Short: short, ValidArgsFunction: completePools}
	usage := "every pool"
	if signal == api.SignalPause {
		usage += ", and those that are added before pool resume --all; it needs no worker"
	}
	all, intent := addAllFlag(cmd, "pool", usage), addReasonFlag(cmd)
	cmd.RunE = connected(func(cmd *cobra.Command, r remote, args []string) error {
		if *all {
			return r.signalAllPools(cmd, signal, *intent)
		}
		return r.signalPool(cmd, args[0], signal, *intent)
	})
	return cmd
}

// askPools needs a worker, since only that has the policy.
func (r remote) askPools(ctx context.Context, limit time.Duration) ([]api.PoolStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return r.describePools(ctx, "")
}

func (r remote) signalPool(cmd *cobra.Command, typed, signal string, intent api.Intent) error {
	ctx, name := cmd.Context(), text.Fold(typed)
	pools, err := r.askPools(ctx, poolsTimeout)
	if err != nil && !r.isKnownPool(ctx, name) {
		pools, err = r.askPools(ctx, runAndWaitTimeout)
		if err != nil {
			return fmt.Errorf("whether there is a pool %.64q is not known: %w. This needs no worker: gpu-recovery pool %s --all", typed, err, signal)
		}
	}
	if err == nil {
		if err := checkPool(pools, name, signal); err != nil {
			return err
		}
	}
	if err := r.sendToPool(ctx, name, signal, intent); err != nil {
		return err
	}
	// Resuming the pools one by one ends a pause of all of them too.
	if signal == api.SignalResume && len(pools) > 0 && !slices.ContainsFunc(pools, func(p api.PoolStatus) bool { return p.Name != name && isPaused(p) }) {
		if err := temporalx.ResumeNewPools(ctx, r); err != nil {
			return fmt.Errorf("pool %s is resumed, but new pools may still start paused: %w", name, err)
		}
	}
	defer r.warnIfDeferred(cmd)
	return emit(cmd, map[string]string{"pool": name, "signal": signal}, fmt.Sprintf("Sent %s to pool %s\n", signal, name))
}

func isPaused(p api.PoolStatus) bool { return p.Reason == api.PoolPaused }

// checkPool keeps a mistyped name from pausing a pool that does not exist.
func checkPool(pools []api.PoolStatus, name, signal string) error {
	switch i := slices.IndexFunc(pools, func(p api.PoolStatus) bool { return p.Name == name }); {
	case i < 0:
		names := text.Map(pools, func(p api.PoolStatus) string { return p.Name })
		return fmt.Errorf("there is no pool %.64q; the pools are %s", name, strings.Join(names, ", "))
	case pools[i].Retired && signal == api.SignalPause:
		return fmt.Errorf("pool %s is no longer in the policy; pause the pools that have its nodes now", name)
	}
	return nil
}

func (r remote) isKnownPool(ctx context.Context, name string) bool {
	e, _ := r.describe(ctx, contract.PoolID(name), "") // then it is not known
	return name == policy.DefaultPool || e.GetType().GetName() == contract.PoolWorkflow
}

func (r remote) sendToPool(ctx context.Context, name, signal string, intent api.Intent) error {
	if err := temporalx.SignalPool(ctx, r, name, signal, intent); err != nil {
		return fmt.Errorf("sending %s to pool %s: %w", signal, sanitize(name), err)
	}
	return nil
}

// signalledPools is the result of a pause or a resume of all pools.
type signalledPools struct {
	Signal   string   `json:"signal"`
	Pools    []string `json:"pools"`
	NoWorker bool     `json:"noWorker,omitempty"`
	// OldWorker is set when the workers would let a new pool start unpaused.
	OldWorker bool     `json:"oldWorker,omitempty"`
	Failures  []string `json:"failures,omitempty"`
}

// signalAllPools goes on past any failure. It deals first with the pools that have yet to start, so that none starts unseen in between.
func (r remote) signalAllPools(cmd *cobra.Command, signal string, intent api.Intent) error {
	ctx, result := cmd.Context(), signalledPools{Signal: signal, Pools: []string{}}
	var err error
	if signal == api.SignalPause {
		err = temporalx.PauseNewPools(ctx, r, api.Action{Kind: api.ActionPause, Intent: intent, At: time.Now().UTC()})
	} else {
		err = temporalx.ResumeNewPools(ctx, r)
	}
	if err != nil {
		err = fmt.Errorf("sending %s to the pools that have yet to start: %w", signal, err)
	}
	names, unlisted := r.allPools(ctx, signal)
	failures := []error{err, unlisted}
	for _, name := range names {
		if err := r.sendToPool(ctx, name, signal, intent); err != nil {
			failures = append(failures, err)
		} else {
			result.Pools = append(result.Pools, name)
		}
	}
	failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil })
	result.NoWorker, result.Failures = r.warnIfDeferred(cmd), text.Map(failures, error.Error)
	result.OldWorker = signal == api.SignalPause && !result.NoWorker && r.warnIfNewPoolsRun(cmd)
	said := strings.Join(text.Map(result.Pools, func(name string) string { return fmt.Sprintf("Sent %s to pool %s\n", signal, sanitize(name)) }), "")
	if signal == api.SignalPause && len(failures) == 0 {
		if !result.OldWorker {
			said += "Any other pool starts paused. "
		}
		said += "Running recoveries go on; to stop them: gpu-recovery cancel --all\nTo go on: gpu-recovery pool resume --all\n"
	}
	return errors.Join(append(failures, emit(cmd, result, said))...)
}

// warnIfNewPoolsRun is for workers of an earlier release, which know no pause of all pools.
func (r remote) warnIfNewPoolsRun(cmd *cobra.Command) (oldWorker bool) {
	if oldWorker = errors.Is(r.needDesk(cmd.Context()), errOldWorker); oldWorker {
		cmd.PrintErrf("Warning: %v, so only the pools named here are paused. Any other starts unpaused until the workers are upgraded.\n", errOldWorker)
	}
	return oldWorker
}

// allPools returns the policy's pools, or without a worker's word those that have ever run. It has the default pool even with an error.
func (r remote) allPools(ctx context.Context, signal string) (names []string, _ error) {
	began := time.Now()
	if pools, err := r.askPools(ctx, poolsTimeout); err == nil {
		pools = slices.DeleteFunc(pools, func(p api.PoolStatus) bool { return p.Retired && signal == api.SignalPause })
		return text.Map(pools, func(p api.PoolStatus) string { return p.Name }), nil
	}
	_ = await.Sleep(ctx, listLag-time.Since(began)) // the list fails too
	listed, err := temporalx.ListPools(ctx, r)
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq([]string{policy.DefaultPool}, maps.Keys(listed))))), err
}
