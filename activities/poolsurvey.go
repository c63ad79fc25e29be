package activities

import (
	"context"
	"slices"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/pool"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// openRecoveriesListed is several times what one pool queues.
const openRecoveriesListed = 20000

// SurveyPool finds what a pool cannot know from its own signals: what its last workflow had, which of
// its nodes are in recovery, and the pauses that held its nodes while they were another pool's.
func (c *Cluster) SurveyPool(ctx context.Context, in contract.SurveyInput) (survey contract.PoolSurvey, err error) {
	if err := c.Kube.Sync(ctx); err != nil {
		return survey, err
	}
	m := c.membership()
	survey.Layout, survey.Scope = m.policy.Layout(), m.policy.ScopeOf(in.Pool)
	others, err := c.poolStates(ctx, m.policy, func(name string) bool { return name != in.Pool })
	if err != nil {
		return survey, err
	}
	if in.Resumed {
		if err := c.liftPauses(ctx, m, in.Pool, others); err != nil {
			return survey, err
		}
	}
	if survey.Inherited = m.inherited(in.Pool, others); in.PausesOnly && survey.Layout == in.Layout {
		return survey, nil
	}
	found, err := c.recoveriesOn(ctx, m.nodes[in.Pool])
	if survey.Slots = append(m.slotsElsewhere(in.Pool, others), found...); err != nil || !in.Rebuild {
		return survey, err
	}
	before, err := temporalx.PoolStateBefore(ctx, c.Temporal, in.Pool, activity.GetInfo(ctx).WorkflowExecution.RunID)
	if err != nil {
		return survey, err
	}
	open, err := c.openRecoveries(ctx)
	open = slices.DeleteFunc(open, func(t contract.Ticket) bool {
		return survey.Scope != nil && m.poolOf[t.Node] != in.Pool || before.Queued(t) || before.Holds(t)
	})
	survey.Before, survey.Open = contract.PoolState(before), open[:min(len(open), max(0, pool.MaxQueue-len(before.Queue)))]
	return survey, err
}

// PlaceNodes says which of the nodes are another pool's by now, and which an inherited pause holds.
func (c *Cluster) PlaceNodes(ctx context.Context, in contract.PlaceInput) (contract.Placement, error) {
	placement := contract.Placement{Moved: map[string]string{}, HeldBy: map[string]string{}}
	if err := c.Kube.Sync(ctx); err != nil {
		return placement, err
	}
	p := c.Policy.Current()
	for _, name := range in.Nodes {
		node := c.Kube.Node(name)
		if node == nil {
			continue // its recovery finds that out
		}
		if now := p.PoolOf(node.Labels).Name; now != in.Pool {
			placement.Moved[name] = now
		} else if i := slices.IndexFunc(in.Inherited, func(pause contract.PoolPause) bool { return policy.Holds(pause, node.Labels) }); i >= 0 {
			placement.HeldBy[name] = in.Inherited[i].Pool
		}
	}
	return placement, nil
}

// liftPauses frees a pool's nodes from the pauses of others. A pause that is left with nothing to hold ends.
func (c *Cluster) liftPauses(ctx context.Context, m membership, name string, others []pool.State) error {
	for i := range others {
		other := &others[i]
		pause, found := m.pauseOf(other, name)
		if !found || !pause.InForce {
			continue
		}
		scope := *m.policy.ScopeOf(name) // it has nodes, so it is in the policy
		other.Lift(scope)
		pause.Lifted = other.Lifted
		signal := contract.SignalLift
		if m.policy.ScopeOf(other.Name) == nil && !holdsAny(pause, c.Kube.Nodes()) {
			signal = api.SignalResume
			other.Resume(api.Action{})
		}
		if err := temporalx.SignalPool(ctx, c.Temporal, other.Name, signal, scope); err != nil {
			return err
		}
	}
	return nil
}

// recoveriesOn finds the recoveries that have marked the nodes or hold their locks, closed ones too.
func (c *Cluster) recoveriesOn(ctx context.Context, nodes []*corev1.Node) ([]contract.Ticket, error) {
	var group errgroup.Group
	group.SetLimit(answersAtOnce)
	found := make([]contract.Ticket, len(nodes))
	for i, node := range nodes {
		group.Go(func() error {
			_, parent, err := c.openGuard(ctx, node.Name)
			found[i] = contract.Ticket{WorkflowID: parent.GetWorkflowId(), Run: parent.GetRunId(), Node: node.Name}
			if record := marks.Read(node); parent == nil && record != nil {
				found[i].WorkflowID, found[i].Run = record.WorkflowID, record.Run
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(found, func(t contract.Ticket) bool { return t.WorkflowID == "" }), err
}

// openRecoveries lists them, the oldest first. One that has not named its node yet has not joined a pool either.
func (c *Cluster) openRecoveries(ctx context.Context) (open []contract.Ticket, _ error) {
	runs, err := temporalx.ListRuns(ctx, c.Temporal, temporalx.OpenRecoveries, openRecoveriesListed)
	for _, run := range slices.Backward(runs) {
		var summary api.Status
		memo := run.GetMemo().GetFields()[contract.MemoSummary]
		if converter.GetDefaultDataConverter().FromPayload(memo, &summary) == nil && summary.Node != "" {
			open = append(open, contract.Ticket{WorkflowID: run.GetExecution().GetWorkflowId(), Run: run.GetExecution().GetRunId(), Node: summary.Node})
		}
	}
	return open, err
}
