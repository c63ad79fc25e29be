package pool

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

func TestARestoredPoolKeepsItsOrderAndItsPauseUnlessResumed(t *testing.T) {
	before := contract.PoolState{Paused: "why", Slots: []contract.Ticket{ticket("a")}, Queue: []contract.Ticket{ticket("b"), ticket("c")}}
	for resumed, paused := range map[bool]string{false: "why", true: ""} {
		s := State{Rebuilding: true, Resumed: resumed, Queue: []contract.Ticket{ticket("d"), ticket("c"), ticket("a")}}

		s.Restore(before)

		assert.Equal(t, []any{paused, []string{"a"}, []string{"b", "c", "d"}}, []any{s.Paused, nodesOf(s.Slots), nodesOf(s.Queue)})
	}
}

func TestAMovedQueueKeepsItsOrderAndIsNoStorm(t *testing.T) {
	var old, heir State
	for i, node := range []string{"a", "b"} {
		old.Join(contract.Ticket{Run: node, Node: node, Fault: true}, noon.Add(time.Duration(i)*time.Second))
	}
	heir.Join(ticket("later"), noon.Add(time.Minute))

	moved := old.Place(old.Unplaced(), contract.Placement{Moved: map[string]string{"a": "heir", "b": "heir"}})
	for _, m := range []contract.AddressedAnswer{moved[1], moved[0]} {
		heir.Join(contract.Ticket{Run: m.To.Run, Node: m.To.Node, Fault: true, Since: m.Answer.Since}, noon.Add(time.Hour))
	}

	assert.Empty(t, old.Queue)
	assert.Equal(t, []string{"a", "b", "later"}, nodesOf(heir.Queue))
	assert.Empty(t, heir.Faults)
}

func TestWhatAPauseHoldsBeyondItsPool(t *testing.T) {
	wide, narrow := contract.PoolScope{Selector: "a"}, contract.PoolScope{Selector: "a,b"}
	s := State{Scope: wide}
	_, found := s.Outgrown(nil)
	assert.False(t, found, "it is not paused")
	s.Pause(api.Action{})
	s.PinPause()
	_, found = s.Outgrown(&wide)
	assert.False(t, found, "its selector is the same")

	s.TakeSurvey(contract.PoolSurvey{Scope: &narrow})
	s.PinPause()

	pause, _ := s.Outgrown(&narrow)
	assert.Equal(t, []contract.PoolScope{wide}, pause.Scopes)
	pause, _ = (&State{Paused: "why"}).Outgrown(nil)
	assert.Equal(t, []contract.PoolScope{{}}, pause.Scopes, "a pause whose nodes are unknown holds them all")
}
