package pool

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func ticket(node string) contract.Ticket {
	return contract.Ticket{WorkflowID: "recover-" + node, Run: "run-" + node, Node: node}
}

func TestWhyATicketWaits(t *testing.T) {
	roomy, windowed := contract.PoolLimits{Concurrent: 2, Unavailable: 2}, ticket("b")
	windowed.Windowed = true
	closed := contract.PoolLimits{Concurrent: 2, Unavailable: 2, OpensAt: noon}
	for name, tc := range map[string]struct {
		paused string
		ticket contract.Ticket
		limits contract.PoolLimits
		want   string
	}{
		"a free slot":                   {"", ticket("b"), roomy, ""},
		"its node is busy":              {"", contract.Ticket{Run: "other", Node: "a"}, roomy, "is recovering this node"},
		"a pause":                       {"an operator paused it", ticket("b"), roomy, "paused: an operator paused it"},
		"a closed window":               {"", windowed, closed, "its maintenance window opens at 2026-01-01T12:00:00Z"},
		"by hand, past a closed window": {"", ticket("b"), closed, ""},
		"no slot":                       {"", ticket("b"), contract.PoolLimits{Concurrent: 1, Unavailable: 2}, "all its 1 slot(s) are taken"},
		"another node's quarantine":     {"", ticket("b"), contract.PoolLimits{Concurrent: 2, Unavailable: 2, Quarantined: []string{"c"}}, "it allows 2 unavailable node(s), and these are quarantined: c"},
		"its own quarantine":            {"", ticket("b"), contract.PoolLimits{Concurrent: 2, Unavailable: 2, Quarantined: []string{"b"}}, ""},
		"a node counts once":            {"", ticket("b"), contract.PoolLimits{Concurrent: 2, Unavailable: 2, Quarantined: []string{"a"}}, ""},
	} {
		s, reason := State{Paused: tc.paused, Slots: []contract.Ticket{ticket("a")}}, ""
		if why := s.Blocker(tc.ticket, tc.limits); why != nil {
			reason = why.Reason
		}
		assert.Equal(t, tc.want, reason, name)
	}
}

func TestTheBreakerCountsNodesWithinItsWindow(t *testing.T) {
	var s State
	limits := contract.PoolLimits{StormNodes: 3, StormPer: 10 * time.Minute}
	fault := func(node string, minute int) bool {
		now := noon.Add(time.Duration(minute) * time.Minute)
		s.Join(contract.Ticket{Run: fmt.Sprint(node, minute), Node: node, Fault: true}, now)
		return s.Trip(limits, now)
	}
	s.Join(ticket("by-hand"), noon)

	assert.Equal(t, []bool{false, false, false, false, true, false}, []bool{fault("a", 0), fault("b", 5), fault("b", 6), fault("c", 11), fault("d", 12), fault("e", 13)})
	assert.Equal(t, "its breaker tripped: 3 nodes faulted within 10m", s.Paused)
	s.Resume(api.Action{})
	assert.False(t, fault("f", 14))
}

func TestTheBreakerCountsUnattendedFailuresInARow(t *testing.T) {
	var s State
	end := func(unattended bool, ending contract.Ending) bool {
		s.Slots = append(s.Slots, contract.Ticket{Run: "r", Unattended: unattended})
		for range 2 { // its guard and the pool's own watch may both tell
			s.Leave(contract.Departure{Run: "r", Ending: ending})
		}
		return s.Trip(contract.PoolLimits{Failures: 2}, noon)
	}
	assert.Equal(t, []bool{false, false, false, false, false, true},
		[]bool{end(true, contract.EndingFailed), end(false, contract.EndingRecovered), end(true, contract.EndingFailed), end(false, contract.EndingFailed), end(true, contract.EndingOther), end(true, contract.EndingFailed)})
}

func TestTheQueueHasALimitAndNoDuplicates(t *testing.T) {
	var s State
	for i := range MaxQueue {
		require.True(t, s.Join(ticket(fmt.Sprint(i)), noon))
	}
	assert.True(t, s.Join(ticket("0"), noon))
	assert.False(t, s.Join(ticket("one more"), noon))
	assert.Len(t, s.Queue, MaxQueue)
}

func TestTheReasonIsTheFirstThatHolds(t *testing.T) {
	stalled := ticket("a")
	stalled.Budgets = "db-budget"
	for _, tc := range []struct {
		state   State
		reason  api.PoolReason
		message string
	}{
		{State{}, api.PoolIdle, "nothing is running"},
		{State{Slots: []contract.Ticket{stalled}}, api.PoolRolloutInProgress, "blocked by budgets: a (db-budget)"},
		{State{Slots: []contract.Ticket{stalled, ticket("b")}}, api.PoolRolloutInProgress, "recovering a, b"},
		{State{Slots: []contract.Ticket{stalled, stalled}, Queue: []contract.Ticket{ticket("c")}}, api.PoolPDBBlocked, "queued: c"},
		{State{Name: "p", Paused: "why", Slots: []contract.Ticket{stalled, stalled}}, api.PoolPaused, "why; to go on: gpu-recovery pool resume p"},
	} {
		status := tc.state.Status(contract.PoolLimits{Concurrent: 2, Unavailable: 2})
		assert.Equal(t, tc.reason, status.Reason)
		assert.Contains(t, status.Message, tc.message)
	}
}

func TestSlotsKeepToTheLimitsAndToTheOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s State
		limits := contract.PoolLimits{Concurrent: rapid.IntRange(1, 4).Draw(t, "slots"), Unavailable: 4, Quarantined: []string{"x", "y"}[:rapid.IntRange(0, 2).Draw(t, "quarantined")]}
		joined := 0
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				joined++
				s.Join(contract.Ticket{Run: fmt.Sprintf("%04d", joined), Node: fmt.Sprint(rapid.IntRange(0, 6).Draw(t, "node"))}, noon)
			},
			"leave": func(t *rapid.T) {
				if len(s.Slots) > 0 {
					s.Leave(contract.Departure{Run: rapid.SampledFrom(s.Slots).Draw(t, "slot").Run})
				}
			},
			"": func(t *rapid.T) {
				admitted := s.Admit(limits)
				room := min(limits.Concurrent, limits.Unavailable-len(limits.Quarantined))
				require.LessOrEqual(t, len(s.Slots), room)
				busy := nodesOf(s.Slots)
				require.Len(t, slices.Compact(slices.Sorted(slices.Values(busy))), len(busy), "two recoveries of one node")
				for _, waiting := range s.Queue {
					if !slices.Contains(busy, waiting.Node) {
						require.Len(t, s.Slots, room, "a slot is idle")
						require.False(t, slices.ContainsFunc(admitted, func(a contract.Ticket) bool { return a.Run > waiting.Run }), "%s was passed over", waiting.Run)
					}
				}
			},
		})
	})
}

func TestAQueueIsToldOnceAlsoAcrossANewRun(t *testing.T) {
	s := State{Name: "p", Paused: "by hand", Queue: []contract.Ticket{{Run: "a"}, {Run: "b"}}}
	assert.Len(t, s.TakeChangedWaits(contract.PoolLimits{}), 2)

	carried, err := json.Marshal(s)
	require.NoError(t, err)
	var next State
	require.NoError(t, json.Unmarshal(carried, &next))

	assert.Empty(t, next.TakeChangedWaits(contract.PoolLimits{}))
	next.Resume(api.Action{})
	assert.Len(t, next.TakeChangedWaits(contract.PoolLimits{}), 2, "now it is the slots that they wait for")
}

func TestOnlyAChangeOfCauseIsTold(t *testing.T) {
	s := State{Name: "p", Paused: "in these words", Queue: []contract.Ticket{{Run: "a"}}}
	assert.Len(t, s.TakeChangedWaits(contract.PoolLimits{}), 1)

	s.Paused = "in other words"
	assert.Empty(t, s.TakeChangedWaits(contract.PoolLimits{}))

	s.Resume(api.Action{})
	s.Pause(api.Action{})
	assert.Len(t, s.TakeChangedWaits(contract.PoolLimits{}), 1, "it is another pause")
}
