package activities

import (
	"context"
	"fmt"
	"strings"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/pool"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// stormRuns is one page, so that each run of a storm costs Temporal one request.
const stormRuns = 500

// inShadow reports whether a shadow run is asking. It sends no dry run either, since audit logs and admission webhooks take that for a write.
func inShadow(ctx context.Context) bool {
	return activity.IsActivity(ctx) && activity.GetInfo(ctx).WorkflowType.Name == api.ShadowWorkflow
}

// AnnounceShadow starts the notifications of a shadow run, and writes no event.
func (c *Cluster) AnnounceShadow(ctx context.Context, a contract.Announcement) error {
	activity.GetLogger(ctx).Info(a.Event.Message, "node", a.Owner.Node)
	return c.startNotifications(ctx, a)
}

// ForeseeTurn says why a ticket would get no slot now. It joins a copy of the pool's state, and tells the pool nothing.
func (c *Cluster) ForeseeTurn(ctx context.Context, in contract.JoinInput) ([]api.Blocker, error) {
	limits, err := c.MeasurePool(ctx, in.Pool)
	if err != nil {
		return nil, err
	}
	state, err := temporalx.PoolState(ctx, c.Temporal, in.Pool)
	if err != nil {
		return nil, err
	}
	ticket, now, node := in.Ticket, c.Clock.Now(), c.Kube.Node(in.Ticket.Node)
	for _, pause := range state.Inherited {
		if node != nil && policy.Holds(pause, node.Labels) {
			ticket.HeldBy = pause.Pool
		}
	}
	if state.Paused == "" && limits.StormNodes > 0 && limits.StormNodes <= limits.Nodes {
		c.joinShadows(ctx, &state, now.Add(-limits.StormPer))
	}
	state.Join(ticket, now)
	trips := state.Trip(limits, now)
	blocker := state.Blocker(ticket, limits)
	if blocker == nil {
		return nil, nil
	}
	if trips && blocker.Kind == api.BlockerPool {
		blocker.Reason, blocker.Hint = strings.Replace("would be "+blocker.Reason, "tripped", "would trip", 1), ""
	}
	return []api.Blocker{*blocker}, nil
}

// joinShadows adds the pool's latest shadow runs to the faults that its breaker counts. Without Temporal's list it adds none.
func (c *Cluster) joinShadows(ctx context.Context, state *pool.State, since time.Time) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	query := fmt.Sprintf("WorkflowType = '%s' AND StartTime >= '%s'", api.ShadowWorkflow, since.UTC().Format(time.RFC3339))
	runs, err := temporalx.ListRuns(ctx, c.Temporal, query, stormRuns)
	if err != nil {
		activity.GetLogger(ctx).Warn("Whether the breaker would have tripped is not known", "error", err)
	}
	p := c.Policy.Current()
	for _, run := range runs {
		var summary api.Status
		memo := run.GetMemo().GetFields()[contract.MemoSummary]
		if memo == nil || converter.GetDefaultDataConverter().FromPayload(memo, &summary) != nil {
			continue
		}
		if node := c.Kube.Node(summary.Node); node != nil && p.PoolOf(node.Labels).Name == state.Name {
			state.Join(contract.Ticket{Run: run.GetExecution().GetRunId() + " in shadow", Node: node.Name, Fault: true}, run.GetStartTime().AsTime())
		}
	}
}
