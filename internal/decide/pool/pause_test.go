package pool

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

func pauseBy(user, reason string) api.Action {
	return api.Action{Kind: api.ActionPause, Intent: api.Intent{User: user, Reason: reason}}
}

func TestAPauseSaysWhoAndWhy(t *testing.T) {
	const breaker = tripped + "3 recoveries in a row failed"
	for want, tc := range map[string]struct {
		before string
		pauses []api.Action
	}{
		"an operator paused it":                 {"", []api.Action{{}}},
		"an operator paused it: storm":          {"", []api.Action{pauseBy("", "storm")}},
		"operator ann paused it: storm":         {"", []api.Action{pauseBy("ann", "storm"), {}}},
		"operator bob paused it":                {"", []api.Action{pauseBy("ann", "storm"), pauseBy("bob", "")}},
		breaker + "; operator bob paused it: b": {breaker, []api.Action{pauseBy("ann", "a; a"), pauseBy("bob", "b")}},
	} {
		s := State{Paused: tc.before}
		for _, pause := range tc.pauses {
			s.Pause(pause)
		}
		assert.Equal(t, want, s.Paused)
		assert.Equal(t, tc.before != "", s.Tripped(), want)
	}
}

func TestARebuiltPauseKeepsTheLatestWhoAndWhy(t *testing.T) {
	var before, untouched, pausedAgain, pausedAnew State
	before.Pause(pauseBy("ann", "storm"))
	pausedAgain.Pause(pauseBy("bob", "still"))
	pausedAnew.Pause(pauseBy("bob", "still"))

	untouched.Restore(contract.PoolState(before))
	pausedAgain.Restore(contract.PoolState(before))
	pausedAnew.Restore(contract.PoolState{LastAction: api.Action{Kind: api.ActionResume}})

	assert.Equal(t, []any{"operator ann paused it: storm", "ann"}, []any{untouched.Paused, untouched.PausedBy().User})
	for _, s := range []State{pausedAgain, pausedAnew} {
		assert.Equal(t, []any{"operator bob paused it: still", "bob"}, []any{s.Paused, s.PausedBy().User})
	}
}
