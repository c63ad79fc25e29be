package activities

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/rollout"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// SelectNodes returns the nodes that a selector matches, by pool and in the order of their names.
func (c *Cluster) SelectNodes(ctx context.Context, text string) ([]contract.RolloutPool, error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, nonRetryable(api.ErrorBadInput, "selector: %.200q is not a label selector such as pool=training: %.200v", text, err)
	}
	if err := c.Kube.Sync(ctx); err != nil {
		return nil, classifyError(err)
	}
	p, byPool, count := c.Policy.Current(), map[string][]string{}, 0
	for _, node := range c.Kube.Nodes() {
		if selector.Matches(labels.Set(node.Labels)) {
			name := p.PoolOf(node.Labels).Name
			byPool[name], count = append(byPool[name], node.Name), count+1
		}
	}
	switch {
	case count == 0:
		return nil, nonRetryable(api.ErrorBadInput, "selector: %.200q matches none of the %d nodes that the worker manages", text, len(c.Kube.Nodes()))
	case count > rollout.MaxNodes:
		return nil, nonRetryable(api.ErrorBadInput, "selector: %.200q matches %d nodes; the limit is %d", text, count, rollout.MaxNodes)
	}
	var pools []contract.RolloutPool
	for _, name := range slices.Sorted(maps.Keys(byPool)) {
		pools = append(pools, contract.RolloutPool{Name: name, Waiting: slices.Sorted(slices.Values(byPool[name]))})
	}
	return pools, nil
}

// RecallRecovery cancels a rollout's recovery. It returns false if the recovery has begun and its Recall lets it go on.
func (c *Cluster) RecallRecovery(ctx context.Context, r contract.RolloutRecovery) (bool, error) {
	if r.Recall != contract.RecallAlways {
		status, err := c.queryStatus(ctx, r.Owner)
		if err != nil {
			return false, c.unlessClosed(ctx, r.Owner, err)
		}
		waiting := []api.Phase{api.PhaseInspecting, api.PhaseAwaitingApproval, api.PhaseQueued, api.PhaseCanceled} // the last, when this is a retry
		if !slices.Contains(waiting, status.Phase) || len(status.Affected) > 0 {
			return false, nil
		}
	}
	if err := c.passOn(ctx, r.Owner.WorkflowID, r.Owner.Run, r.RecalledBy); err != nil {
		return false, err
	}
	return true, temporalx.IgnoreNotFound(c.Temporal.SignalWorkflow(ctx, r.Owner.WorkflowID, r.Owner.Run, api.SignalCancel, nil))
}

func (c *Cluster) unlessClosed(ctx context.Context, owner contract.Owner, cause error) error {
	if open, err := temporalx.IsOwnerOpen(ctx, c.Temporal, owner); open || err != nil {
		return cause
	}
	return nil
}

// ApproveRecoveries gives a rollout's approval to its recoveries.
func (c *Cluster) ApproveRecoveries(ctx context.Context, owners []contract.Owner, by api.Action) error {
	var group errgroup.Group
	group.SetLimit(answersAtOnce)
	for _, owner := range owners {
		group.Go(func() error {
			return temporalx.IgnoreNotFound(c.Temporal.SignalWorkflow(ctx, owner.WorkflowID, owner.Run, contract.SignalApproveAll, by))
		})
	}
	return group.Wait()
}
