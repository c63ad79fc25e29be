package triggers

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

// watchModes has each open fault workflow look when the rules in shadow mode change for its node, by a new policy or
// a new pool, or may have while this worker did not run. No scan shows an alert or a kernel line that it holds.
func (w *watcher) watchModes(ctx context.Context, fleet Fleet, store *policy.Store, log *slog.Logger, listOpen ListOpen, reloaded <-chan struct{}) {
	known := map[string]string{}
	again := time.NewTicker(auditEvery)
	defer again.Stop()
	for ctx.Err() == nil {
		now := modesOf(fleet, store.Current())
		if err := w.signalModes(ctx, known, now, listOpen); err == nil {
			known = now
		} else if ctx.Err() == nil {
			log.Warn("A change of mode may not have reached every node's faults, and is sent again later", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-reloaded:
		case <-again.C:
		}
	}
}

func (w *watcher) signalModes(ctx context.Context, known, now map[string]string, listOpen ListOpen) error {
	var changed []string
	for node, modes := range now {
		if before, seen := known[node]; !seen || before != modes {
			changed = append(changed, node)
		}
	}
	if len(changed) == 0 {
		return nil
	}
	open, err := listOpen(ctx)
	if err != nil {
		return err
	}
	for _, node := range slices.DeleteFunc(changed, func(node string) bool { return !open[node] }) {
		if err := w.pace.Wait(ctx); err != nil {
			return err
		}
		if err := w.send(ctx, node, contract.SignalLook, contract.Look{}); err != nil {
			return err
		}
		known[node] = now[node]
	}
	return nil
}

// modesOf names, for each node, the rules that are in shadow mode there.
func modesOf(fleet Fleet, p *policy.Policy) map[string]string {
	byPool := map[string]string{}
	for _, pool := range p.PoolNames() {
		byPool[pool] = strings.Join(p.ShadowNames(pool), " ")
	}
	byNode := map[string]string{}
	for _, node := range fleet.Nodes() {
		byNode[node.Name] = byPool[p.PoolOf(node.Labels).Name]
	}
	return byNode
}
