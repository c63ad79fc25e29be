package starter

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-recovery/gpu-recovery/api"
)

var threeAtNight = time.Date(2026, 3, 1, 3, 0, 0, 0, time.UTC)

func pageOf(t *testing.T, fleet api.Fleet, s screen) string {
	t.Helper()
	slices.SortFunc(fleet.Nodes, byUrgency)
	page := fleetText(fleet, s, threeAtNight)
	assert.LessOrEqual(t, strings.Count(page, "\n"), s.height, page)
	for line := range strings.Lines(page) {
		assert.LessOrEqual(t, len([]rune(line))-1, s.width, line)
	}
	return page
}

func TestOneOddNodeStandsOutInAStorm(t *testing.T) {
	fleet := api.Fleet{Managed: 400, PausedPools: []api.PausedPool{{Name: "training", Reason: "its breaker tripped"}}}
	for i := range 399 {
		fleet.Nodes = append(fleet.Nodes, api.NodeStatus{
			Node: fmt.Sprintf("gpu-%03d", i), State: api.StateSuspect, Waiting: true, Since: threeAtNight.Add(-time.Minute), Reason: fmt.Sprintf("Xid 79, pid %d", i),
			Blockers: []api.Blocker{{Kind: api.BlockerPool, Name: "training", Reason: "paused"}},
		})
	}
	fleet.Nodes = append(fleet.Nodes, api.NodeStatus{Node: "odd", State: api.StateQuarantined, Since: threeAtNight.Add(-72 * time.Hour), Reason: "off the bus\x1b[2J"})

	page := pageOf(t, fleet, screen{120, 30})

	assert.Regexp(t, `(?s)399 suspect, 399 waiting, 1 quarantined.*Pool training is paused.*odd +quarantined +3d +off the bus.*399 nodes +suspect \(waiting\) +1m +Xid 79.*blocked by Pool training.*gpu-000.* more`, page)
	assert.NotContains(t, page, "\x1b")
}

func TestFourHundredUnlikeNodesFitTheSmallestScreen(t *testing.T) {
	states := []api.NodeState{api.StateInService, api.StateSuspect, api.StateRecovering, api.StateQuarantined, api.StateHandedOver}
	kinds := []api.BlockerKind{api.BlockerPod, api.BlockerBudget, api.BlockerApproval, api.BlockerRecovery, api.BlockerPool, api.BlockerClaim, api.BlockerAgent}
	fleet := api.Fleet{Managed: 400, Warnings: []string{"no list"}}
	for i := range 400 {
		word := strings.Repeat(string(rune('g'+i%20)), 1+i)
		fleet.Nodes = append(fleet.Nodes, api.NodeStatus{
			Node: fmt.Sprintf("ip-10-0-%d-1.us-west-2.compute.internal", i), State: states[i%len(states)], Soft: i%3 == 0, Reason: word,
			Blockers: []api.Blocker{{Kind: kinds[i%len(kinds)], Name: word, Reason: word}},
		})
		fleet.PausedPools = append(fleet.PausedPools[:min(i, 9)], api.PausedPool{Name: word, Reason: word})
	}
	for _, s := range []screen{{80, 23}, {120, 30}} {
		page := pageOf(t, fleet, s)
		for _, state := range states {
			assert.Regexp(t, `nodes +`+string(state), page)
		}
	}
}

func TestAnOutcomeThatNoLongerHoldsIsNotShownAsAPhase(t *testing.T) {
	show := func(state api.NodeState, phase api.Phase) string {
		return nodeText(api.NodeStatus{Node: "a", State: state}, api.Action{}, api.Status{WorkflowID: "w", Phase: phase, Message: string(phase)}, threeAtNight)
	}
	assert.NotContains(t, show(api.StateQuarantined, api.PhaseRecovered), "Recovered")
	assert.NotContains(t, show(api.StateInService, api.PhaseQuarantined), "Quarantined")
	assert.Regexp(t, `(?s)^State: +in-service.*Phase: +Recovered`, show(api.StateInService, api.PhaseRecovered))
}

func TestALongReasonIsShownInFullWhereThereIsRoom(t *testing.T) {
	node := api.NodeStatus{Node: "a", State: api.StateQuarantined, Reason: strings.Repeat("so long ", 20) + "the end"}
	assert.Contains(t, pageOf(t, api.Fleet{Nodes: []api.NodeStatus{node}}, screen{80, 23}), "the end")
}
