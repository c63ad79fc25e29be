package e2e

import (
	"os/user"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
)

// assertOnRecord waits for an event on the node and an entry in its first GPU's record, each with the user's name and the reason.
func (s *scene) assertOnRecord(event string, kind api.EntryKind, reason string) {
	s.t.Helper()
	me, err := user.Current()
	require.NoError(s.t, err)
	s.await(event, func() error {
		messages := s.events(event)
		return unless(slices.ContainsFunc(messages, func(m string) bool { return strings.Contains(m, reason) && strings.Contains(m, me.Username) }), "there are %q", messages)
	})
	s.await(string(kind)+" to be on record", func() error {
		entries := cliJSON[api.GPURecord](s, "history", s.node.Name, "--gpu", fakehost.GPU0).Entries
		return unless(slices.ContainsFunc(entries, func(e api.RecordEntry) bool {
			return e.Kind == kind && strings.Contains(e.User, me.Username) && strings.Contains(e.Reason, reason)
		}), "it has %+v", entries)
	})
}

func TestEachOrderIsRecordedWithItsUserAndReason(t *testing.T) {
	s := newScene(t, setup{policy: "approval: {methods: [flr]}"})
	pod, _ := s.protectedPod("db")
	r := s.start()
	r.awaitPhase(api.PhaseAwaitingApproval)

	s.cliOK("approve", s.node.Name, "--reason", "agreed with the owner")
	r.awaitBlocker(api.BlockerBudget, "db-budget")
	s.cliOK("force", s.node.Name, "--reason", "db is a replica")
	r.assertRecovers(pod)
	assert.Regexp(t, `(?s)approve by .+: agreed with the owner.+force by .+: db is a replica`, s.cliOK("status", r.id))
	s.cliOK("quarantine", s.node.Name, "--reason", "wrong results")
	s.cliOK("quarantine", s.node.Name, "--reason", "and too hot")
	assert.Regexp(t, `by .+: wrong results`, s.cliOK("status"))
	assert.Regexp(t, `Last action: .+ quarantine-again by .+: and too hot`, s.cliOK("status", s.node.Name))
	s.cliOK("release", s.node.Name, "--reason", "reseated")
	last := cliJSON[api.NodeReport](s, "--address="+s.relayForReaders(), "status", s.node.Name).LastAction
	assert.Equal(t, []any{api.ActionRelease, "reseated"}, []any{last.Kind, last.Reason})
	assert.NotEmpty(t, last.User)

	s.assertOnRecord("GPURecoveryApproved", "approve", "agreed with the owner")
	s.assertOnRecord("GPURecoveryForceRequested", "force", "db is a replica")
	s.assertOnRecord("GPUQuarantined", api.EntryQuarantine, "wrong results")
	s.assertOnRecord("GPUNodeQuarantinedAgain", "quarantine-again", "and too hot")
	s.assertOnRecord("GPUReleased", api.EntryRelease, "reseated")
}

func TestAPauseOfAllPoolsNeedsNoWorkerAndHoldsThoseThatHaveNeverRun(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	s.joinTeam(s.node)
	reason := "storm at " + s.Name

	assert.Contains(t, s.cli("pool", "pause", "--all", "--reason", reason).Output(), "takes effect as soon as one runs")

	s.startWorker(poolOfTeam("team"))
	pools := cliJSON[[]api.PoolStatus](s, "pool", "status")
	require.Len(t, pools, 2)
	for _, pool := range pools {
		assert.Equal(t, []any{api.PoolPaused, reason}, []any{pool.Reason, pool.LastAction.Reason}, pool.Name)
	}
	r := s.start()
	assert.Equal(t, "team", r.awaitBlocker(api.BlockerPool, "paused it: "+reason).Pool)
	s.assertOnRecord("GPURecoveryPaused", "pause", reason)
	s.await("the pool's event", func() error {
		events, err := s.Cluster.Client.CoreV1().Events(metav1.NamespaceDefault).List(s.ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=GPUPool,reason=GPUPoolPaused"})
		return unless(err == nil && slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, reason) }), "there is none (%v)", err)
	})
	assert.False(t, s.taints.everTainted())

	s.cliOK("pool", "resume", "--all", "--reason", "over")

	r.ends(completed)
	s.file("policy.yaml", poolOfTeam("later"))
	s.awaitPools("later", "default")
	assert.NotContains(t, s.cliOK("pool", "status"), string(api.PoolPaused))
	assert.Regexp(t, "last resumed by .+: over", s.cliOK("pool", "status", "default"))
}

func TestCancelAllStopsRolloutsRecoveriesAndTheFaultsBehindThem(t *testing.T) {
	s := newScene(t, setup{policy: withRules(conditionRule)})
	faulty := s.sibling("faulty")
	s.protectedPod("db")
	byHand := s.start()
	byHand.awaitBlocker(api.BlockerBudget, "db-budget")
	s.setHang(corev1.ConditionTrue) // this fault waits behind that recovery
	faulty.setHang(corev1.ConditionTrue)
	queued := faulty.awaitTriggered(1)
	queued.awaitBlocker(api.BlockerPool, "are taken")
	rollout := s.startRollout()
	s.awaitRollout("a recovery", func(status api.RolloutStatus) bool { return len(status.Running) > 0 })

	said := s.cliOK("cancel", "--all", "--reason", "false alarm")

	for _, text := range []string{byHand.id, queued.id, "rollout " + rollout.id, "Gave up the faults of " + s.node.Name, "pool pause --all"} {
		assert.Contains(t, said, text)
	}
	for _, r := range []*recovery{byHand, queued} {
		require.Len(t, r.awaitPhase(api.PhaseCanceled).Actions, 1)
		r.assertOnRecord("GPURecoveryCancelRequested", "cancel", "false alarm")
	}
	assert.Contains(t, s.awaitEvents("GPUNodeCancelRequested", 1)[0], "false alarm")
	ended := s.awaitRollout("its end", func(status api.RolloutStatus) bool { return status.Phase == api.RolloutCanceled })
	assert.Zero(t, ended.Failed)
	assert.Contains(t, ended.Message, "false alarm")
	for _, r := range []*recovery{byHand, queued, rollout} {
		s.await(r.id+" to close", func() error { return unless(r.state() != running, "it runs") })
	}
	assert.Contains(t, s.cliOK("cancel", "--all"), "No recovery or rollout is running")
	assert.Empty(t, slices.Concat(s.host.Resets(), faulty.host.Resets()))
	faulty.awaitNoFence()
}

func TestARunningPoolIsPausedAndItsQueueCanceledWithTheWorkerDead(t *testing.T) {
	s := newScene(t, setup{})
	s.start().ends(completed)
	assert.Equal(t, []any{"default"}, cliJSON[map[string]any](s, "pool", "pause", "--all")["pools"])
	held := s.start()
	held.awaitBlocker(api.BlockerPool, "paused it")
	s.worker.Kill()
	unseen := s.start()

	result := s.cli("cancel", "--all")

	assert.Zero(t, result.ExitCode, result.Output())
	assert.Contains(t, result.Output(), "takes effect as soon as one runs")
	assert.NotContains(t, result.Output(), "pool pause --all")
	s.startWorker("")
	for _, r := range []*recovery{held, unseen} {
		actions := r.awaitPhase(api.PhaseCanceled).Actions
		require.NotEmpty(t, actions)
		assert.NotEmpty(t, actions[len(actions)-1].User, "the name is recorded without a reason too")
	}
	assert.Len(t, s.host.Resets(), 1)
}
