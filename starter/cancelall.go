package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const (
	cancelsAtOnce = 16
	openRollouts  = "WorkflowType = '" + api.RolloutWorkflow + "' AND ExecutionStatus = 'Running'"
)

// canceledAll is the result of cancel --all.
type canceledAll struct {
	Rollouts   []string           `json:"rollouts"`
	Recoveries []canceledRecovery `json:"recoveries"`
	// Faults names the nodes with no rule's recovery whose faults were given up.
	Faults []string `json:"faults"`
	// UnknownFaults names the nodes whose faults are given up if any wait, which no worker has said.
	UnknownFaults []string `json:"unknownFaults,omitempty"`
	// UnpausedPools can start new recoveries.
	UnpausedPools []string `json:"unpausedPools,omitempty"`
	NoWorker      bool     `json:"noWorker,omitempty"`
	Failures      []string `json:"failures,omitempty"`
}

type canceledRecovery struct {
	WorkflowID string `json:"workflowId"`
	Node       string `json:"node,omitempty"`
}

// canceler is one cancel --all. It goes on past any failure.
type canceler struct {
	remote
	intent api.Intent

	mu     sync.Mutex
	result canceledAll
	// done has the rollouts' IDs, the recoveries' runs and the fault workflows' IDs that need nothing more.
	done map[string]bool
	// failed has the latest error of what may be tried again.
	failed map[string]error
}

func (r remote) cancelAll(cmd *cobra.Command, intent api.Intent) error {
	ctx := cmd.Context()
	c := &canceler{
		remote: r, intent: intent, done: map[string]bool{}, failed: map[string]error{},
		result: canceledAll{Rollouts: []string{}, Recoveries: []canceledRecovery{}, Faults: []string{}},
	}
	c.cancelListed(ctx)
	c.result.NoWorker = r.warnIfDeferred(cmd)
	c.dismissWaitingFaults(ctx)
	// What started a moment ago is not listed yet.
	for until, more := time.Now().Add(listLag), true; more && await.Sleep(ctx, listLag/4) == nil; {
		more = time.Now().Before(until)
		c.cancelListed(ctx)
	}
	c.dismissWaitingFaults(ctx)
	var hint string
	if c.mayStartMore(ctx) {
		hint = "A new fault still starts a recovery. To hold those: gpu-recovery pool pause --all\n"
	}
	failures := []error{ctx.Err()}
	for _, key := range slices.Sorted(maps.Keys(c.failed)) {
		failures, c.result.Failures = append(failures, c.failed[key]), append(c.result.Failures, c.failed[key].Error())
	}
	slices.Sort(c.result.Rollouts)
	slices.Sort(c.result.Faults)
	slices.Sort(c.result.UnknownFaults)
	slices.SortFunc(c.result.Recoveries, func(a, b canceledRecovery) int { return cmp.Compare(a.WorkflowID, b.WorkflowID) })
	return errors.Join(append(failures, emit(cmd, c.result, canceledText(c.result)+hint))...)
}

// cancelListed takes the rollouts first, so that none replaces a recovery or counts it as failed.
func (c *canceler) cancelListed(ctx context.Context) {
	each(c.listed(ctx, openRollouts), func(e execution) {
		// With no run, since it may have continued as new.
		if c.once(e.id(), func() error { return c.send(ctx, e.id(), "", api.SignalCancel, c.intent) }) {
			c.locked(func() { c.result.Rollouts = append(c.result.Rollouts, e.id()) })
		}
	})
	each(c.listed(ctx, temporalx.OpenRecoveries), func(e execution) {
		node := e.summary().Node
		if c.once(e.run(), func() error { return c.send(ctx, e.id(), e.run(), api.SignalCancel, c.intent) }) {
			c.locked(func() { c.result.Recoveries = append(c.result.Recoveries, canceledRecovery{e.id(), node}) })
		}
		if contract.RuleOfRecovery(node, e.id()) != "" {
			c.once(contract.FaultsID(node), func() error { return c.giveUpFaults(ctx, node, c.intent) })
		}
	})
}

// dismissWaitingFaults keeps a fault that waits for a retry, or behind a canceled recovery, from starting the next.
func (c *canceler) dismissWaitingFaults(ctx context.Context) {
	nodes, err := temporalx.NodesWithFaults(ctx, c)
	if delete(c.failed, contract.FaultsWorkflow); err != nil {
		c.failed[contract.FaultsWorkflow] = fmt.Errorf("faults that wait may start recoveries: %w", err)
	}
	each(slices.Collect(maps.Keys(nodes)), func(node string) {
		c.once(contract.FaultsID(node), func() error {
			list := &c.result.Faults
			if state, err := c.faultState(ctx, node); err != nil {
				list = &c.result.UnknownFaults
			} else if !hasWaitingFaults(state) {
				return nil
			}
			err := c.giveUpFaults(ctx, node, c.intent)
			if err == nil {
				c.locked(func() { *list = append(*list, node) })
			}
			return err
		})
	})
}

// mayStartMore is true unless the pools are known to be paused.
func (c *canceler) mayStartMore(ctx context.Context) bool {
	pools, err := c.askPools(ctx, poolsTimeout)
	if err != nil {
		allPaused, _ := temporalx.IsOpen(ctx, c, contract.PauseAllID, "") // then the hint does no harm
		return !allPaused
	}
	for _, p := range pools {
		if !isPaused(p) && !p.Retired {
			c.result.UnpausedPools = append(c.result.UnpausedPools, p.Name)
		}
	}
	return len(c.result.UnpausedPools) > 0
}

func (c *canceler) listed(ctx context.Context, query string) (found []execution) {
	runs, err := temporalx.ListRuns(ctx, c, query, math.MaxInt)
	if delete(c.failed, query); err != nil {
		c.failed[query] = err
	}
	for _, run := range runs {
		found = append(found, execution{run})
	}
	return found
}

// once sends something unless that has been done, and reports whether it arrived now. A workflow that has ended meanwhile is no failure.
func (c *canceler) once(key string, send func() error) (arrived bool) {
	var taken bool
	if c.locked(func() { taken, c.done[key] = c.done[key], true }); taken {
		return false
	}
	err := send()
	c.locked(func() {
		if delete(c.failed, key); temporalx.IgnoreNotFound(err) != nil {
			c.done[key], c.failed[key] = false, err
		}
	})
	return err == nil
}

func (c *canceler) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

func each[T any](items []T, do func(T)) {
	var group errgroup.Group
	group.SetLimit(cancelsAtOnce)
	for _, item := range items {
		group.Go(func() error { do(item); return nil })
	}
	_ = group.Wait()
}

func canceledText(c canceledAll) string {
	var lines []string
	for _, id := range c.Rollouts {
		lines = append(lines, "Sent cancel to rollout "+id)
	}
	for _, r := range c.Recoveries {
		lines = append(lines, strings.TrimSuffix("Sent cancel to "+r.WorkflowID+" on "+r.Node, " on "))
	}
	for _, node := range c.Faults {
		lines = append(lines, "Gave up the faults of "+node+", and lifted its fence")
	}
	if len(c.UnknownFaults) > 0 {
		lines = append(lines, "Sent cancel to any faults that wait on "+text.List(c.UnknownFaults, 10)+". No worker said whether there are some; their fences will be lifted")
	}
	if len(lines)+len(c.Failures) == 0 {
		lines = []string{"No recovery or rollout is running"}
	}
	if len(c.Recoveries) > 0 {
		lines = append(lines, "A reset that has begun finishes first. To watch: gpu-recovery list")
	}
	return strings.Join(text.Map(lines, func(line string) string { return sanitize(line) + "\n" }), "")
}
