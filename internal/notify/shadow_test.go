package notify

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

func TestAShadowRunSaysSoFirstAndNamesItsPodsAndBlockers(t *testing.T) {
	e := contract.Notification{Kind: contract.NotifyShadow, Node: "gpu-7", Shadow: &api.Shadow{
		Outcome: api.WouldQuarantine, Why: "reseat it", Evictions: 3, Evict: []string{"a/one", "a/two", "a/three"},
		Blockers: []api.Blocker{{Kind: api.BlockerBudget, Name: "a/db", Reason: "allows no eviction"}},
	}}
	for _, format := range formats {
		address, bodies := receiver(t)
		require.NoError(t, Send(t.Context(), policy.Notification{URL: address, Format: format}, e))
		body := <-bodies
		for _, want := range []string{`"Shadow mode, nothing was changed: a GPU recovery of node gpu-7 would evict`, "a/three", "allows no eviction", "reseat it"} {
			assert.Contains(t, body, want, format)
		}
	}
}
