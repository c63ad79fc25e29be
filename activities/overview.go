package activities

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/handover"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/overview"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/pool"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// These bound what is asked of Temporal. The nodes' states need none of it, and are shown without.
const overviewTimeout, stateTimeout = 15 * time.Second, 3 * time.Second

// DescribeFleet returns the nodes that need attention, from the one after a name on. Its requests grow with the pools, not with the nodes.
func (c *Cluster) DescribeFleet(ctx context.Context, after string) (api.Fleet, error) {
	if err := c.Kube.Sync(ctx); err != nil {
		return api.Fleet{}, classifyError(err)
	}
	ctx, cancel := context.WithTimeout(ctx, overviewTimeout)
	defer cancel()
	s := c.newFleetSurvey(ctx)
	tickets := s.readPools(ctx)
	open, err := s.holds.open()
	s.warn("Recoveries that await approval, and what blocks the running ones, are missing", err)

	var nodes []api.NodeStatus
	all := c.Kube.Nodes()
	for _, node := range all {
		status := overview.Describe(node)
		overview.Recoveries{Open: open[node.Name], Unlisted: err != nil, Tickets: tickets[node.Name]}.AddTo(&status, node, c.Clock.Now())
		if status.State != api.StateInService || status.Waiting {
			nodes = append(nodes, s.complete(status, node))
		}
	}
	for _, place := range s.places() {
		if c.Kube.Node(place.Node) == nil {
			nodes = append(nodes, overview.Deleted(place))
		}
	}
	s.Managed = len(all)
	s.Nodes, s.Next = overview.Page(nodes, after)
	return s.Fleet, nil
}

// DescribeState reads one node from the API server itself, so that it shows what a command has just done. It returns none for a name that is unknown.
func (c *Cluster) DescribeState(ctx context.Context, name string) (api.Fleet, error) {
	node, err := c.Kube.FindNode(ctx, name)
	if node != nil {
		node, err = c.Kube.View(name).LiveNode(ctx)
	}
	if err != nil {
		return api.Fleet{}, classifyError(err)
	}
	if node == nil {
		return c.describeDeleted(ctx, name)
	}
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	s := c.newFleetSurvey(ctx)
	s.Nodes = append(s.Nodes, s.complete(overview.Describe(node), node))
	return s.Fleet, nil
}

// describeDeleted fails without the hand-overs, since only they tell a deleted node from a name that is unknown.
func (c *Cluster) describeDeleted(ctx context.Context, name string) (api.Fleet, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*stateTimeout)
	defer cancel()
	fleet := c.newFleetSurvey(ctx).Fleet
	places, err := temporalx.HandOvers(ctx, c.Temporal)
	if i := slices.IndexFunc(places, func(p contract.HandOverPlace) bool { return p.Node == name }); i >= 0 {
		fleet.Nodes = append(fleet.Nodes, overview.Deleted(places[i]))
	}
	return fleet, err
}

// fleetSurvey builds one answer. It asks for each thing once, when it is first needed.
type fleetSurvey struct {
	api.Fleet
	cluster *Cluster
	holds   holds
	fleet   func() handover.Fleet
	places  func() contract.HandOvers
}

func (c *Cluster) newFleetSurvey(ctx context.Context) *fleetSurvey {
	s := &fleetSurvey{Fleet: api.Fleet{Nodes: []api.NodeStatus{}, PausedPools: []api.PausedPool{}}, cluster: c, holds: c.newHolds(ctx)}
	s.fleet = sync.OnceValue(func() handover.Fleet { return handover.NewFleet(c.Policy.Current(), c.Kube.Nodes(), c.Clock.Now()) })
	s.places = sync.OnceValue(func() contract.HandOvers {
		places, err := temporalx.HandOvers(ctx, c.Temporal)
		s.warn("Hand-overs may be missing", err)
		return places
	})
	return s
}

func (s *fleetSurvey) warn(what string, err error) {
	if err != nil {
		s.Warnings = append(s.Warnings, what+": "+text.Line(err.Error(), 300))
	}
}

// readPools notes the paused pools, and returns each node's tickets.
func (s *fleetSurvey) readPools(ctx context.Context) map[string][]overview.Ticket {
	states, err := s.holds.pools()
	s.warn("Paused pools and their queues are missing", err)
	for _, name := range s.holds.members().policy.PoolNames() {
		if err == nil && !slices.ContainsFunc(states, func(state pool.State) bool { return state.Name == name }) {
			s.warn("A pool is missing", fmt.Errorf("the workflow %s cannot answer", contract.PoolID(name)))
		}
	}
	tickets := map[string][]overview.Ticket{}
	for _, state := range states {
		state.Inherited = s.holds.members().inherited(state.Name, states)
		if reason := pauseReason(state); reason != "" {
			s.PausedPools = append(s.PausedPools, api.PausedPool{Name: state.Name, Reason: reason})
		}
		for _, slot := range state.Slots {
			tickets[slot.Node] = append(tickets[slot.Node], overview.Ticket{Ticket: slot, Granted: true})
		}
		if len(state.Queue) == 0 {
			continue
		}
		limits, _ := s.cluster.MeasurePool(ctx, state.Name) // it fails only until the cache has synced
		for _, queued := range state.Queue {
			tickets[queued.Node] = append(tickets[queued.Node], overview.Ticket{Ticket: queued, Blocker: state.Blocker(queued, limits)})
		}
	}
	return tickets
}

func pauseReason(state pool.State) string {
	var reasons []string
	if state.Paused != "" {
		reasons = append(reasons, state.Paused)
	}
	for _, pause := range state.Inherited {
		if pause.InForce {
			reasons = append(reasons, fmt.Sprintf("as part of pool %s: %s", pause.Pool, pause.Reason))
		}
	}
	return strings.Join(reasons, "; ")
}

// complete adds the node's pool, and why its hand-over waits.
func (s *fleetSurvey) complete(status api.NodeStatus, node *corev1.Node) api.NodeStatus {
	p := s.cluster.Policy.Current()
	status.Pool = p.PoolOf(node.Labels).Name
	if marks.Read(node) != nil || !handover.Applies(p, node) || !handover.Owed(p, node, s.places()) || s.cluster.Kube.Ready() != nil {
		return status
	}
	why := s.fleet().Wait(s.cluster.cachedAround(node), s.places())
	if why == nil {
		why, _ = s.holds.on(node) // the state matters more
	}
	if why != nil {
		status.Blockers = append(status.Blockers, *why)
	}
	return status
}
