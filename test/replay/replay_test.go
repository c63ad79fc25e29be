// Package replay replays the histories that each release recorded.
package replay

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/replayer"
)

func load(t *testing.T, path string) *historypb.History {
	t.Helper()
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	history, err := client.HistoryFromJSON(file, client.HistoryJSONOptions{})
	require.NoError(t, err)
	return history
}

func TestRecordedHistoriesReplay(t *testing.T) {
	paths, err := filepath.Glob("testdata/*/*.json")
	require.NoError(t, err)
	for _, ending := range []string{"success", "cancel", "force", "timeout", "quarantine", "terminate", "pool", "faults", "rollout"} {
		assert.Contains(t, paths, "testdata/1/"+ending+".json")
	}
	for _, path := range paths {
		t.Run(path, func(t *testing.T) {
			assert.NoError(t, replayer.Check(load(t, path)))
		})
	}
}

func TestAHistoryOfOtherCodeDoesNotReplay(t *testing.T) {
	history := load(t, "testdata/1/success.json")
	events := history.GetEvents()
	first := slices.IndexFunc(events, func(e *historypb.HistoryEvent) bool { return e.GetActivityTaskScheduledEventAttributes() != nil })
	require.Positive(t, first)

	events[first].GetActivityTaskScheduledEventAttributes().ActivityType.Name = "AStepThatWasRemoved"

	assert.ErrorContains(t, replayer.Check(history), "AStepThatWasRemoved")
}
