package activities

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/pool"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const (
	// Limits are read from memory; finding closed recoveries costs a request each.
	limitsRecheck = time.Second
	ticketRecheck = 10 * time.Second
	queueChecked  = 100
	// answersAtOnce limits the signals in flight, so that a long queue does not delay other requests to Temporal.
	answersAtOnce = 16
)

// JoinPool asks a pool for a slot.
func (c *Cluster) JoinPool(ctx context.Context, in contract.JoinInput) error {
	return temporalx.SignalPool(ctx, c.Temporal, in.Pool, contract.SignalJoin, in.Ticket)
}

// AnswerRecoveries signals the pool's answer to each recovery, and returns those that turn out to have closed.
func (c *Cluster) AnswerRecoveries(ctx context.Context, answers []contract.AddressedAnswer) ([]contract.Departure, error) {
	var group errgroup.Group
	group.SetLimit(answersAtOnce)
	departures := make([][]contract.Departure, len(answers))
	for i, addressed := range answers {
		group.Go(func() error {
			err := c.Temporal.SignalWorkflow(ctx, addressed.To.WorkflowID, addressed.To.Run, contract.SignalSlot, addressed.Answer)
			if closed := err != nil && temporalx.IgnoreNotFound(err) == nil; closed {
				departures[i], err = c.departures(ctx, []contract.Ticket{addressed.To})
			} else if err == nil {
				err = c.passOn(ctx, addressed.To.WorkflowID, addressed.To.Run, addressed.Pause)
			}
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(departures...), err
}

// MeasurePool reads a pool's limits from the policy and the cached nodes.
func (c *Cluster) MeasurePool(ctx context.Context, name string) (contract.PoolLimits, error) {
	if err := c.Kube.Sync(ctx); err != nil {
		return contract.PoolLimits{}, err
	}
	var limits contract.PoolLimits
	p, now := c.Policy.Current(), c.Clock.Now()
	for _, node := range c.Kube.Nodes() {
		if p.PoolOf(node.Labels).Name != name {
			continue
		}
		limits.Nodes++
		if quarantine := marks.ReadQuarantine(node); quarantine != nil && !quarantine.DevicesOnly {
			limits.Quarantined = append(limits.Quarantined, node.Name)
		}
	}
	slices.Sort(limits.Quarantined)
	spec, known := p.Pool(name)
	limits.Layout, limits.Retired = p.Layout(), !known
	limits.Concurrent, limits.Unavailable = spec.Limits(limits.Nodes)
	if known { // the failures of a pool that has left the policy count in those that have its nodes
		limits.StormNodes, limits.StormPer, limits.Failures = spec.Breaker.Thresholds(limits.Nodes)
	}
	if opens := policy.NextOpen(spec.Windows, now); opens.After(now) {
		limits.OpensAt = opens.UTC()
	}
	return limits, nil
}

// AwaitPoolChange returns when the pool's limits or inherited pauses have changed or it has emptied, or with the recoveries that have closed without telling it.
func (c *Cluster) AwaitPoolChange(ctx context.Context, in contract.PoolWatch) ([]contract.Departure, error) {
	// Aligned to the wall clock: each change of the limits restarts this activity, and must not postpone the check.
	due := c.Clock.Now().Truncate(ticketRecheck).Add(ticketRecheck)
	for {
		if err := await.Sleep(ctx, limitsRecheck); err != nil {
			return nil, err
		}
		if !c.Clock.Now().Before(due) {
			state, err := temporalx.PoolState(ctx, c.Temporal, in.Pool)
			if err != nil || len(state.Slots)+len(state.Queue) == 0 {
				return nil, err
			}
			departures, err := c.departures(ctx, slices.Concat(state.Slots, state.Queue[:min(len(state.Queue), queueChecked)]))
			if err != nil || len(departures) > 0 {
				return departures, err
			}
			due = c.Clock.Now().Add(ticketRecheck)
		}
		if limits, err := c.MeasurePool(ctx, in.Pool); err != nil || !reflect.DeepEqual(limits, in.Known) {
			return nil, err
		}
		if changed, err := c.inheritedChanged(ctx, in); err != nil || changed {
			return nil, err
		}
	}
}

func (c *Cluster) inheritedChanged(ctx context.Context, in contract.PoolWatch) (bool, error) {
	for _, known := range in.Inherited {
		other, err := temporalx.PoolState(ctx, c.Temporal, known.Pool)
		if err != nil && !temporalx.IsUnanswerable(err) {
			return false, err
		}
		if now, _ := c.membership().pauseOf(&other, in.Pool); err == nil && !reflect.DeepEqual(now, known) {
			return true, nil
		}
	}
	return false, nil
}

// departures finds the recoveries that have closed, and have been cleaned up after.
func (c *Cluster) departures(ctx context.Context, tickets []contract.Ticket) (found []contract.Departure, err error) {
	for _, ticket := range tickets {
		departure, closed, err := c.departure(ctx, ticket.WorkflowID, ticket.Run)
		if err != nil {
			return nil, err
		}
		if !closed {
			continue
		}
		_, parent, err := c.openGuard(ctx, ticket.Node)
		if err != nil {
			return nil, err
		}
		if parent.GetRunId() != ticket.Run && !c.isMarkedBy(ticket) {
			found = append(found, departure)
		}
	}
	return found, nil
}

func (c *Cluster) isMarkedBy(ticket contract.Ticket) bool {
	node := c.Kube.Node(ticket.Node)
	if node == nil {
		return false
	}
	record := marks.Read(node)
	return record != nil && record.Run == ticket.Run
}

func (c *Cluster) departure(ctx context.Context, workflowID, run string) (d contract.Departure, closed bool, err error) {
	if open, err := temporalx.IsOpen(ctx, c.Temporal, workflowID, run); open || err != nil {
		return d, false, err
	}
	last, err := c.awaitClose(ctx, workflowID, run)
	d = contract.Departure{Run: run, Ending: contract.EndingOther}
	if last.GetWorkflowExecutionCompletedEventAttributes() != nil {
		d.Ending = contract.EndingRecovered
	}
	switch last.GetWorkflowExecutionFailedEventAttributes().GetFailure().GetApplicationFailureInfo().GetType() {
	case api.ErrorQuarantined, api.ErrorDrainTimeout, api.ErrorAgentAbsent, api.ErrorFailed:
		d.Ending = contract.EndingFailed
	}
	return d, err == nil, err
}

// ReturnSlot tells a pool how the guard's recovery ended, unless someone cancelled the guard before it had.
func (c *Cluster) ReturnSlot(ctx context.Context, guard contract.GuardInput) error {
	departure, closed, err := c.departure(ctx, guard.Owner.WorkflowID, guard.Owner.Run)
	if !closed {
		return err
	}
	if node := c.Kube.Node(guard.Owner.Node); node != nil {
		if now := c.Policy.Current().PoolOf(node.Labels).Name; now != guard.Pool { // that pool counts the slot too
			if err := temporalx.SignalPool(ctx, c.Temporal, now, contract.SignalLeave, departure); err != nil {
				return err
			}
		}
	}
	return temporalx.SignalPool(ctx, c.Temporal, guard.Pool, contract.SignalLeave, departure)
}

// DescribePools returns the status of one pool, or of all when the name is empty.
// A pool that has left the policy is among them while it has a pause or recoveries.
func (c *Cluster) DescribePools(ctx context.Context, name string) ([]api.PoolStatus, error) {
	if err := c.Kube.Sync(ctx); err != nil {
		return nil, classifyError(err)
	}
	m := c.membership()
	states, err := c.poolStates(ctx, m.policy, func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	names := m.policy.PoolNames()
	for _, state := range states {
		if state.Busy() && !slices.Contains(names, state.Name) {
			names = append(names, state.Name)
		}
	}
	if name != "" {
		if !slices.Contains(names, text.Fold(name)) {
			return nil, nonRetryable(api.ErrorBadInput, "there is no pool %.64q; the pools are %s", name, strings.Join(names, ", "))
		}
		names = []string{text.Fold(name)}
	}
	statuses := make([]api.PoolStatus, len(names))
	for i, name := range names {
		limits, err := c.MeasurePool(ctx, name)
		if err != nil {
			return nil, classifyError(err)
		}
		index := slices.IndexFunc(states, func(state pool.State) bool { return state.Name == name })
		if index < 0 {
			return nil, fmt.Errorf("pool %s cannot answer; see the workflow %s", name, contract.PoolID(name))
		}
		state := states[index]
		state.Adopt(m.slotsElsewhere(name, states))
		state.Inherited = m.inherited(name, states)
		statuses[i] = state.Status(limits)
	}
	return statuses, nil
}
