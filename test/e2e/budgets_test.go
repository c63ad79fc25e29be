package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// throttle is how long a refusal silences a node's evictions, and how often a stall is rechecked.
const throttle = 30 * time.Second

// awaitProbe waits for the first eviction of a pod, which may follow the report of its closed budget.
func (s *scene) awaitProbe(pod string) {
	s.t.Helper()
	s.await("an eviction of "+pod, func() error {
		time.Sleep(200 * time.Millisecond) // each look reads the audit log
		return unless(len(s.evictions(pod)) > 0, "there is none")
	})
}

func TestAClosedBudgetIsAWaitThatEndsWhenItOpens(t *testing.T) {
	s := newScene(t, setup{})
	pod, budget := s.protectedPod("db")
	free := s.pod("web")

	r := s.start()

	r.awaitBlocker(api.BlockerBudget, "db-budget", "never allows eviction", "gpu-recovery force")
	s.awaitGone(free)
	s.awaitProbe("db")
	r.assertWaits()
	s.assertUntouched(pod)
	s.relax(budget)
	r.assertRecovers(pod, free)
	assert.Empty(t, s.podDeletes())
	calls := s.evictions("db")
	require.Len(t, calls, 2, "one probe and one eviction")
	assert.Less(t, calls[1].ReceivedAt.Sub(calls[0].ReceivedAt), throttle, "the open budget waited for the throttle")
}

func TestReplicasLeaveAsFastAsTheirBudgetAllows(t *testing.T) {
	s := newScene(t, setup{})
	const replicas = 4
	create(s, testenv.Deployment(s.Name, "web", replicas, s.onSiteNodes(), testenv.StartsAfter(300*time.Millisecond)))
	pods := s.podsOf("web", replicas)
	budget := testenv.Budget(s.Name, "web-budget", "web", 0)
	budget.Spec.MinAvailable, budget.Spec.MaxUnavailable = nil, new(intstr.FromInt32(1))
	s.enforce(budget)
	spare := s.addNode("spare")

	s.start().assertRecovers(pods...)

	for _, pod := range s.podsOf("web", replicas) {
		assert.Equal(t, spare.Name, pod.Spec.NodeName)
	}
	assert.Empty(t, s.podDeletes())
	assert.LessOrEqual(t, len(s.evictions("")), 2*replicas, "evictions were sent that the budget could not allow")
}

func TestTwoBudgetsOnOnePodAreANamedBlocker(t *testing.T) {
	s := newScene(t, setup{})
	pod := s.pod("db")
	s.enforce(testenv.Budget(s.Name, "ours", "db", 0))
	theirs := s.enforce(testenv.Budget(s.Name, "theirs", "db", 0))

	r := s.start(draining(api.Drain{StallAfter: "1s"}))

	r.awaitBlocker(api.BlockerPod, "db", "multiple PDBs", "ours", "theirs")
	assert.Contains(t, s.awaitEvents("DrainBlockedByPDB", 1)[0], "multiple PDBs")
	s.awaitProbe("db")
	r.assertWaits()
	calls := s.evictions("db")
	require.Len(t, calls, 1)
	assert.Equal(t, http.StatusInternalServerError, calls[0].Response.Code)
	remove(s, theirs)
	r.assertRecovers(pod)
}

func TestACrashLoopingPodPointsToTheUnhealthyPodPolicy(t *testing.T) {
	s := newScene(t, setup{})
	pod, budget := s.protectedPod("db", testenv.CrashLooping())

	r := s.start()

	r.awaitBlocker(api.BlockerBudget, "db-budget", "1 pod(s) not ready", "unhealthyPodEvictionPolicy")
	r.assertWaits()
	edit(s, budget, func(b *policyv1.PodDisruptionBudget) { b.Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow) })
	r.assertRecovers(pod)
}

func TestAPendingPodNeedsNoAllowance(t *testing.T) {
	s := newScene(t, setup{})
	pod, _ := s.protectedPod("db", testenv.StartsAfter(testenv.Never))

	s.start().assertRecovers(pod)
}

func TestAStallIsAnnouncedOncePerChange(t *testing.T) {
	s := newScene(t, setup{})
	_, first := s.protectedPod("alpha")
	s.protectedPod("beta")

	r := s.start(draining(api.Drain{StallAfter: "3s"}))

	message := s.awaitEvents("DrainBlockedByPDB", 1)[0]
	for _, word := range []string{"alpha-budget", "beta-budget", "never allows eviction"} {
		assert.Contains(t, message, word)
	}
	s.awaitEvents("DrainTakingTooLong", 1)
	assert.True(t, r.status().Stalled)
	time.Sleep(throttle + aWhile)
	assert.Len(t, s.events("DrainBlockedByPDB"), 1)
	assert.Len(t, s.events("DrainTakingTooLong"), 1)

	s.relax(first)

	messages := s.awaitEvents("DrainBlockedByPDB", 2)
	require.Len(t, messages, 2)
	assert.Contains(t, messages[1], "beta-budget")
	assert.NotContains(t, messages[1], "alpha-budget")
}

func TestAQuickDrainRaisesNoStallEvent(t *testing.T) {
	s := newScene(t, setup{})
	pod, budget := s.protectedPod("db")
	r := s.start()
	r.awaitBlocker(api.BlockerBudget, "db-budget")

	s.relax(budget)

	r.assertRecovers(pod)
	assert.Empty(t, s.events("DrainTakingTooLong"))
	assert.Empty(t, s.events("DrainBlockedByPDB"))
}

func TestABlockedDrainGrowsNeitherHistoryNorAPILoad(t *testing.T) {
	s := newScene(t, setup{})
	s.protectedPod("db")
	r := s.start()
	r.awaitBlocker(api.BlockerBudget, "db-budget")
	s.awaitProbe("db")
	r.assertWaits()
	events, since := len(r.history().GetEvents()), time.Now()

	time.Sleep(throttle + aWhile)

	assert.Len(t, r.history().GetEvents(), events)
	calls := s.requests(func(r testenv.Request) bool { return r.ReceivedAt.After(since) && r.Verb != "watch" })
	assert.LessOrEqual(t, len(calls), 2, "more than a probe for each throttle: %+v", calls)
	r.awaitBlocker(api.BlockerBudget, "db-budget")
}
