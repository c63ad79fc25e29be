package shadow

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

func TestEachOutcomeIsWordedAndGoesToThoseWhoWouldHaveHeard(t *testing.T) {
	budget := []api.Blocker{{Kind: api.BlockerBudget, Name: "a/db"}}
	for summary, c := range map[string]struct {
		would api.Shadow
		kinds []contract.NotificationKind
	}{
		"would reset":      {api.Shadow{Outcome: api.WouldReset}, []contract.NotificationKind{"recovered"}},
		"would fail":       {api.Shadow{Outcome: api.WouldFail}, []contract.NotificationKind{"failed"}},
		"would quarantine": {api.Shadow{Outcome: api.WouldQuarantine}, []contract.NotificationKind{"quarantined"}},
		"would evict a/1, a/2 and 28 more, then reset; blocked by PodDisruptionBudget a/db": {
			api.Shadow{Outcome: api.WouldBlock, Evictions: 30, Evict: []string{"a/1", "a/2", "a/3"}, Blockers: budget}, []contract.NotificationKind{"recovered", "stalled"},
		},
	} {
		assert.Equal(t, summary, Summary(c.would))
		assert.Equal(t, c.kinds, Kinds(c.would))
	}
	assert.Empty(t, Summary(api.Shadow{}))
}

func TestABriefIsSmallAndLeavesTheWholeAsItIs(t *testing.T) {
	long := strings.Repeat("x", 400)
	whole := api.Shadow{
		Evictions: 250, Evict: slices.Repeat([]string{"team/trainer-5d9c7b7f6d-abcde"}, 250),
		Blockers: slices.Repeat([]api.Blocker{{Name: long, Reason: long, Hint: long}}, 40),
	}
	memo, err := json.Marshal(Brief(whole))
	require.NoError(t, err)
	assert.Less(t, len(memo), 3000)
	assert.Contains(t, string(memo), `"evictions":250`)
	assert.Equal(t, long, whole.Blockers[0].Hint)
	assert.Len(t, Lines(whole, 3), maxBlockerLines+2)
}
