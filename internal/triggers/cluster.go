// Package triggers passes the cluster's faults on to each node's GPUFaults workflow, which decides:
// node conditions, device taints, and alerts. The agent's own are found by node/faults.
package triggers

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

const (
	// scanInterval bounds the work on a busy cluster: changes that come within it share one scan, unless a fault has just risen.
	scanInterval = 200 * time.Millisecond
	// resendAfter is the wait after Temporal has failed.
	resendAfter = 5 * time.Second
	maxSending  = 8
	// auditEvery is how often Temporal is asked whether it still knows of the standing faults. That is one list, however many there are.
	auditEvery = 15 * time.Second
	// A worker raises lookBurst nodes at once, and then lookRate a second. All are due when it starts, or Temporal loses its data.
	lookBurst, lookRate = 100, 50
	// inDoubt differs from anything that scan finds.
	inDoubt = "in doubt"
)

// Send signals the workflow that takes a node's faults.
type Send func(ctx context.Context, node, signal string, payload any) error

// ListOpen returns the nodes whose fault workflow is open.
type ListOpen func(context.Context) (map[string]bool, error)

// Fleet is the cache of the cluster.
type Fleet interface {
	// Ready returns nil once the cache has synced.
	Ready() error
	Node(name string) *corev1.Node
	Nodes() []*corev1.Node
	Slices() []*resourcev1.ResourceSlice
	WatchFleet() (changed <-chan struct{}, stop func())
	WatchUpdates(node func(before, after *corev1.Node), slice func(before, after *resourcev1.ResourceSlice))
}

// watcher is what WatchCluster remembers.
type watcher struct {
	send Send
	pace *rate.Limiter
	seen *sightings
	// signalled is what scan had found when each node was last signalled.
	signalled map[string]string
	// optedOut is nil until the first scan.
	optedOut map[string]bool
}

// WatchCluster signals a node's fault workflow whenever the conditions and device taints that rules match have
// changed, or it has gone while they or its fence stand, until the context ends. It reads only the cache, and every worker may run it.
func WatchCluster(ctx context.Context, fleet Fleet, store *policy.Store, log *slog.Logger, send Send, listOpen ListOpen) {
	w := &watcher{send: send, pace: rate.NewLimiter(lookRate, lookBurst), seen: newSightings(store), signalled: map[string]string{}}
	changed, stop := fleet.WatchFleet()
	defer stop()
	fleet.WatchUpdates(w.seen.nodeUpdated, w.seen.sliceUpdated)
	_ = await.Until(ctx, scanInterval, scanInterval, func() bool { return fleet.Ready() == nil })
	w.seen.atStart(fleet.Nodes())
	reloaded := make(chan struct{}, 1)
	var modes sync.WaitGroup
	defer modes.Wait()
	modes.Go(func() { w.watchModes(ctx, fleet, store, log, listOpen, reloaded) })
	audit := time.NewTicker(auditEvery)
	defer audit.Stop()
	for ctx.Err() == nil {
		// In this order, a sighting's fault is in the scan unless it has cleared again.
		sighted := w.seen.waiting()
		w.doubtOptedOut(fleet.Nodes())
		if err := w.signalChanges(ctx, scan(fleet, store.Current()), sighted); err != nil && ctx.Err() == nil {
			log.Warn("A node's faults were not passed on, and are tried again", "error", err)
			_ = await.Sleep(ctx, resendAfter)
			continue
		}
		if w.seen.awaitAdded(ctx, scanInterval) {
			continue
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-w.seen.added:
		case <-store.Reloaded():
			w.doubt(fenced(fleet), nil)
			await.Wake(reloaded)
		case <-audit.C:
			if err := w.audit(ctx, fenced(fleet), listOpen); err != nil && ctx.Err() == nil {
				log.Warn("Whether Temporal still knows of the standing faults is asked again later", "error", err)
			}
		}
	}
}

// audit has the nodes signalled again whose fault workflow was terminated, or lost with Temporal's data.
func (w *watcher) audit(ctx context.Context, fenced []string, listOpen ListOpen) error {
	if len(w.signalled)+len(fenced) == 0 {
		return nil
	}
	open, err := listOpen(ctx)
	if err != nil {
		return err
	}
	w.doubt(slices.AppendSeq(fenced, maps.Keys(w.signalled)), open)
	return nil
}

// doubt has the nodes signalled after the next scan, whatever that finds.
func (w *watcher) doubt(nodes []string, except map[string]bool) {
	for _, node := range nodes {
		if !except[node] {
			w.signalled[node] = inDoubt
		}
	}
}

// doubtOptedOut covers the faults that no scan shows, such as a kernel line's, whose recovery an opt-out withdraws.
func (w *watcher) doubtOptedOut(nodes []*corev1.Node) {
	now := map[string]bool{}
	for _, node := range nodes {
		if IsOptedOut(node) {
			if now[node.Name] = true; !w.optedOut[node.Name] && (w.optedOut != nil || marks.IsFenced(node)) {
				w.signalled[node.Name] = inDoubt
			}
		}
	}
	w.optedOut = now
}

func fenced(fleet Fleet) (names []string) {
	for _, node := range fleet.Nodes() {
		if marks.ReadFence(node) != nil {
			names = append(names, node.Name)
		}
	}
	return names
}

// scan describes, for each node that has standing faults, all of them that a decision depends on.
func scan(fleet Fleet, p *policy.Policy) map[string]string {
	found, tainted := map[string]string{}, Tainted(p, fleet.Slices())
	published := sync.OnceValue(func() map[string]bool { return nodesWithSlices(fleet.Slices()) })
	for _, node := range fleet.Nodes() {
		// The workflow must know of an unmatched reason, to date the one that follows it.
		standing, others := Standing(p, node, tainted[node.Name]), Unmatched(p, node)
		silent := silentCauses(node, published)
		if len(standing)+len(others)+len(silent) == 0 || IsOptedOut(node) {
			continue
		}
		view := contract.FaultView{Standing: standing}
		triage.MatchView(&view, p, p.PoolOf(node.Labels).Name, nil)
		rules := slices.Concat(view.Rules, view.ShadowRules)
		// A detector may rewrite its message and its reason at every heartbeat.
		for i := range standing {
			standing[i].Text, standing[i].Trigger.Reason = "", ""
		}
		for i := range rules {
			rules[i].Trigger.Reason = ""
		}
		found[node.Name] = fmt.Sprint(node.UID, standing, rules, len(view.Rules), others, silent)
	}
	return found
}

// signalChanges signals each node whose entry in found differs from that in signalled, and updates signalled when that succeeds.
func (w *watcher) signalChanges(ctx context.Context, found map[string]string, sighted map[string][]contract.Fault) error {
	differing := map[string]bool{}
	for _, side := range []map[string]string{w.signalled, found} {
		for node := range side {
			if w.signalled[node] != found[node] || len(sighted[node]) > 0 {
				differing[node] = true
			}
		}
	}
	for node, faults := range sighted {
		if !differing[node] {
			w.seen.forget(node, faults) // nothing stands there, or the node is not managed
		}
	}
	var mu sync.Mutex
	sending, ctx := errgroup.WithContext(ctx)
	sending.SetLimit(maxSending)
	for node := range differing {
		sending.Go(func() error {
			err := w.pace.Wait(ctx)
			if err != nil {
				return err
			}
			err = w.send(ctx, node, contract.SignalLook, contract.Look{Sightings: sighted[node]})
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err != nil:
				w.signalled[node] = inDoubt // the signal may have arrived, so a change back must be signalled too
				return fmt.Errorf("node %s: %w", node, err)
			case found[node] == "":
				delete(w.signalled, node)
			default:
				w.signalled[node] = found[node]
			}
			w.seen.forget(node, sighted[node])
			return nil
		})
	}
	return sending.Wait()
}
