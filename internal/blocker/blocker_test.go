package blocker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"

	"github.com/gpu-recovery/gpu-recovery/api"
)

func pods(count int, reason func(int) string) []api.Blocker {
	blockers := make([]api.Blocker, count)
	for i := range blockers {
		blockers[i] = api.Blocker{Kind: api.BlockerPod, Name: fmt.Sprintf("p%03d", i), Reason: reason(i)}
	}
	return blockers
}

func TestRepeatedMessagesAreMerged(t *testing.T) {
	merged := Condense(pods(110, func(int) string { return "terminating" }))
	assert.Equal(t, []api.Blocker{{Kind: api.BlockerPod, Name: "p000, p001, p002, p003, p004 and 105 more", Reason: "terminating"}}, merged)
}

func TestALongListIsCutAndKeepsItsBudget(t *testing.T) {
	crowd := pods(110, func(i int) string { return fmt.Sprint(i, strings.Repeat("x", 5000)) })
	report := NewReport([]api.Blocker{{Kind: api.BlockerBudget, Name: "zz", Reason: "closed"}}, crowd, 110)
	require.Len(t, report.Blockers, maxEntries+1)
	assert.Equal(t, "zz", report.Blockers[0].Name)
	assert.Equal(t, "and 99 more", report.Blockers[maxEntries].Name)
	assert.Less(t, len(Sentence(report.Blockers)), MaxMessageBytes)
	assert.Equal(t, "PodDisruptionBudget zz: closed", report.Budgets)
}

func TestTheSetChangesWithNamesNotReasons(t *testing.T) {
	same := func(int) string { return "a" }
	assert.Equal(t, Of(pods(50, same)...).Set, Of(pods(50, func(int) string { return "b" })...).Set)
	assert.NotEqual(t, Of(pods(50, same)...).Set, Of(pods(49, same)...).Set, "a change beyond the cut counts too")
	assert.Empty(t, Of().Set)
}

// relayAWeek offers a report every ten seconds, and returns those that were passed on.
func relayAWeek(t *testing.T, failures int, report func(tick int) Report) (sent []Report) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		relay := NewRelay(clock.RealClock{})
		go relay.Run(ctx, func(_ context.Context, r Report) error {
			if failures--; failures >= 0 {
				return errors.New("Temporal is down")
			}
			sent = append(sent, r)
			return nil
		})
		for tick := range 7 * 24 * 360 {
			relay.Offer(report(tick))
			time.Sleep(10 * time.Second)
		}
		cancel()
		synctest.Wait()
	})
	return sent
}

func TestAWaitThatDoesNotChangeIsReportedOnce(t *testing.T) {
	assert.Equal(t, []Report{{PodsLeft: 1}}, relayAWeek(t, 3, func(int) Report { return Report{PodsLeft: 1} }))
}

func TestAWaitThatNeverSettlesStaysBounded(t *testing.T) {
	sent := relayAWeek(t, 0, func(tick int) Report { return Report{PodsLeft: tick} })
	assert.Less(t, len(sent), 900)
	assert.Equal(t, 50, sent[50].PodsLeft, "early changes are not held back")
}

func TestADrainThatMovesQuicklyIsReportedWhenItStopsOrWithinTwoSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		relay := NewRelay(clock.RealClock{})
		var sent []int
		go relay.Run(t.Context(), func(ctx context.Context, r Report) error {
			sent = append(sent, r.PodsLeft)
			return ctx.Err()
		})
		for left := 30; left > 0; left-- {
			relay.Offer(Report{PodsLeft: left})
			time.Sleep(70 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		assert.Equal(t, []int{5, 1}, sent)
	})
}
