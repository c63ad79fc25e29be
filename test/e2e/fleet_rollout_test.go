package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func (s *scene) rolloutArgs(more ...string) []string {
	return append([]string{"rollout", "start", "--selector", testenv.LabelSite + "=" + s.Name, "--gpu", fakehost.GPU0, "--method", "flr"}, more...)
}

func (s *scene) startRollout(more ...string) *recovery {
	s.t.Helper()
	return &recovery{s, cliJSON[api.RolloutStatus](s, s.rolloutArgs(append(more, "--detach")...)...).WorkflowID}
}

func (s *scene) awaitRollout(what string, holds func(api.RolloutStatus) bool) api.RolloutStatus {
	s.t.Helper()
	return awaitJSON(s, what, holds, "rollout", "status")
}

func TestARolloutRecoversEveryNodeAndCanBePaused(t *testing.T) {
	s := newScene(t, setup{})
	second, third := s.sibling("second"), s.sibling("third")
	second.pod("work-2") // idle nodes would go first
	third.pod("work-3")
	_, budget := s.protectedPod("db")
	rollout := s.startRollout("--reason", "new firmware")
	s.awaitTaint()
	assert.True(t, second.tainted(api.TaintRollout) && third.tainted(api.TaintRollout), "evicted work is steered away from the nodes to come")
	assert.Empty(t, cliJSON[api.PoolStatus](s, "pool", "status", "default").Queued, "the rollout flooded the pool's queue")
	s.await("the status to name the budget", func() error {
		text := s.cliOK("rollout", "status", rollout.id)
		return unless(strings.Contains(text, "db-budget"), "it is %s", text)
	})

	s.cliOK("rollout", "pause")
	s.relax(budget)

	status := s.awaitRollout("the first node", func(r api.RolloutStatus) bool { return r.Recovered == 1 })
	assert.Equal(t, []any{api.RolloutPaused, 2}, []any{status.Phase, status.Waiting})
	s.awaitNoSteering(second, third)
	time.Sleep(aWhile)
	assert.False(t, second.taints.everTainted() || third.taints.everTainted())

	s.cliOK("rollout", "resume")

	assert.Contains(t, s.cliOK("rollout", "status", "--follow", rollout.id), "3 of 3 nodes recovered")
	require.Len(t, third.host.Resets(), 1)
	assert.True(t, third.host.Resets()[0].At.After(second.host.Resets()[0].Ended), "the pool has one slot")
	assert.Equal(t, "new firmware", third.pastRecoveries()[0].Reason)
	s.await("the list", func() error {
		text := s.cliOK("rollout", "list")
		return unless(strings.Contains(text, "Completed  3/3"), "it is %s", text)
	})
}

func (s *scene) awaitNoSteering(nodes ...*scene) {
	s.t.Helper()
	s.await("the rollout's taint to come off", func() error {
		return unless(!slices.ContainsFunc(nodes, func(n *scene) bool { return n.tainted(api.TaintRollout) }), "a node has it")
	})
}

// spreadGang runs a gang with one pod on each of its home nodes. Its replacements may then go to any of the nodes.
func (s *scene) spreadGang(name string, home, nodes []*scene) {
	s.t.Helper()
	admit := func(nodes []*scene) {
		for _, n := range nodes {
			n.node = edit(s, n.node, func(node *corev1.Node) { node.Labels[name] = s.Name })
		}
	}
	admit(home)
	apart := func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{testenv.LabelApp: name}},
		}}}}
	}
	create(s, testenv.Deployment(s.Name, name, int32(len(home)),
		testenv.Selecting(map[string]string{name: s.Name}), testenv.Labeled("kueue.x-k8s.io/pod-group-name", name), apart))
	s.podsOf(name, len(home))
	admit(nodes)
}

func TestARolloutInterruptsEachGangOnceAsItsDryRunSays(t *testing.T) {
	s := newScene(t, setup{policy: "pools: [{name: default, maxConcurrent: 2, maxUnavailable: 2}]"})
	nodes := []*scene{s, s.sibling("h"), s.sibling("i"), s.sibling("j"), s.sibling("k"), s.sibling("l")}
	names := func(a, b int) []string { return []string{nodes[a].node.Name, nodes[b].node.Name} }
	s.spreadGang("red", []*scene{nodes[0], nodes[2]}, nodes)
	s.spreadGang("blue", []*scene{nodes[1], nodes[3]}, nodes)

	var plan api.RolloutPlan
	s.await("the worker to see the gangs", func() error {
		plan = cliJSON[api.RolloutPlan](s, s.rolloutArgs("--dry-run")...)
		return unless(plan.TotalWorkloads == 2 && plan.Workloads[0].Pods+plan.Workloads[1].Pods == 4, "the plan is %+v", plan)
	})

	assert.Equal(t, []api.RolloutStep{
		{Pool: "default", Nodes: names(4, 5)},
		{Pool: "default", Nodes: names(0, 2), Interruptions: 1, Workloads: []string{"KueueGroup " + s.Name + "/red"}},
		{Pool: "default", Nodes: names(1, 3), Interruptions: 1, Workloads: []string{"KueueGroup " + s.Name + "/blue"}},
	}, plan.Steps)
	assert.Contains(t, s.cliOK(s.rolloutArgs("--dry-run")...), "6 node(s) in 3 step(s): 2 interruption(s) of 2 workload(s)")
	assert.Empty(t, s.requests(func(r testenv.Request) bool { return r.Verb == "patch" }), "the dry run changed something")

	rollout := s.startRollout()
	rollout.ends(completed)

	evicted := map[string]bool{}
	for _, request := range s.requests(func(r testenv.Request) bool { return r.Object.Subresource == "eviction" }) {
		evicted[request.Object.Name] = true
	}
	assert.Len(t, evicted, 4, "a replacement was evicted too")
	assert.Contains(t, (&recovery{s, rollout.id + "-" + s.node.Name}).history().String(), "AwaitGangTaints")
	for _, n := range nodes {
		assert.Len(t, n.host.Resets(), 1)
		n.assertNodeAsFound()
	}
}

func TestOneApprovalCoversARolloutAndSurvivesAPause(t *testing.T) {
	inbox := newInbox(t)
	s := newScene(t, setup{policy: inbox.policy() + "approval: {methods: [flr]}"})
	second, third := s.sibling("second"), s.sibling("third")
	_, budget := third.protectedPod("db")
	rollout := s.startRollout()
	awaiting := func(recovered int) func(api.RolloutStatus) bool {
		return func(r api.RolloutStatus) bool {
			return r.Phase == api.RolloutAwaitingApproval && r.Recovered == recovered
		}
	}

	assert.Contains(t, s.awaitRollout("the gate", awaiting(0)).Message, "gpu-recovery rollout approve "+rollout.id)
	assert.Contains(t, inbox.await(s, "awaitingApproval").Message, "gpu-recovery rollout approve "+rollout.id)
	s.cliOK("approve", s.node.Name)
	s.awaitRollout("the next node's gate", awaiting(1))
	assert.Empty(t, second.host.Resets())

	s.cliOK("pool", "pause", "default")
	s.cliOK("rollout", "approve", rollout.id)
	(&recovery{s, rollout.id + "-" + second.node.Name}).awaitBlocker(api.BlockerPool, "paused")
	rollout.signal(api.SignalPause, nil)
	s.awaitRollout("the recovery to be taken back", func(r api.RolloutStatus) bool { return r.Waiting == 2 && r.Approved })
	s.cliOK("pool", "resume", "default")
	rollout.signal(api.SignalResume, nil)
	s.relax(budget)

	rollout.ends(completed)
	inbox.mu.Lock()
	defer inbox.mu.Unlock()
	assert.Len(t, slices.DeleteFunc(slices.Clone(inbox.received), func(n notice) bool { return n.Kind != "awaitingApproval" }), 1)
}

func TestTheTaintOfOverlappingRolloutsGoesWithTheLastEvenIfThatIsTerminated(t *testing.T) {
	s := newScene(t, setup{})
	pod := s.pod("work")
	s.cliOK("pool", "pause", "default")
	first, second := s.startRollout(), s.startRollout()
	for _, rollout := range []*recovery{first, second} {
		(&recovery{s, rollout.id + "-" + s.node.Name}).awaitBlocker(api.BlockerPool, "paused")
	}

	first.signal(api.SignalCancel, nil)
	first.ends(canceled)
	assert.True(t, s.tainted(api.TaintRollout))
	second.terminate()

	s.awaitNoSteering(s)
	s.assertLeftAlone(pod)
}

func TestARolloutHaltsAfterItsFailures(t *testing.T) {
	s := newScene(t, setup{policy: "pools: [{name: default, maxConcurrent: 1, maxUnavailable: 3}]"})
	second, third := s.sibling("second"), s.sibling("third")
	s.host.FailResets(api.MethodFLR)
	second.host.FailResets(api.MethodFLR)

	result := s.cli(s.rolloutArgs("--max-failures", "2")...)

	assert.NotZero(t, result.ExitCode)
	assert.Contains(t, result.Stderr, "Halted: 0 of 3 nodes recovered; 2 failed")
	assert.Contains(t, result.Stdout, second.node.Name+": Quarantined")
	third.assertLeftAlone()
}

func TestPausingARolloutTakesItsQueuedRecoveryBackAndCancelUndoes(t *testing.T) {
	s := newScene(t, setup{})
	second := s.sibling("second")
	work := second.pod("work") // an idle node would go first
	pod, _ := s.protectedPod("db")
	s.cliOK("pool", "pause", "default")
	rollout := s.startRollout()
	s.awaitTriggered(1).awaitBlocker(api.BlockerPool, "paused")

	s.cliOK("rollout", "pause", rollout.id)

	s.awaitRollout("the recovery to be taken back", func(r api.RolloutStatus) bool { return r.Waiting == 2 && r.Failed == 0 })
	s.cliOK("pool", "resume", "default")
	s.cliOK("rollout", "resume", rollout.id)
	s.awaitTaint()

	s.cliOK("rollout", "cancel", rollout.id)

	rollout.ends(canceled)
	assert.Equal(t, api.RolloutCanceled, cliJSON[api.RolloutStatus](s, "rollout", "status", rollout.id).Phase)
	s.assertLeftAlone(pod)
	second.assertLeftAlone(work)
	assert.Contains(t, s.cli("rollout", "resume", rollout.id).Stderr, "has ended")
}

func TestARolloutRefusesBadInputByName(t *testing.T) {
	s := newScene(t, setup{noAgent: true})
	for words, args := range map[string][]string{
		"an empty selector never means every node": {"start", "--gpu", "all", "--selector", " "},
		`"pool=nowhere" matches none of the 1`:     {"start", "--gpu", "all", "--selector", "pool=nowhere", "--detach"},
		`"pool=none" matches none of the 1`:        {"start", "--gpu", "all", "--selector", "pool=none", "--dry-run"},
		"is not a label selector":                  {"start", "--gpu", "all", "--selector", "pool in"},
		"maxFailures: -1 is negative":              {"start", "--gpu", "all", "-l", "a=b", "--max-failures", "-1"},
		"an empty list never means all":            {"start", "-l", "a=b"},
		`no rollout has the workflow ID "typo"`:    {"cancel", "typo"},
	} {
		result := s.cli(append([]string{"rollout"}, args...)...)
		assert.NotZero(t, result.ExitCode, args)
		assert.Contains(t, result.Stderr, words)
	}
	s.temporalCLI("workflow", "start", "--type", api.RolloutWorkflow, "--task-queue", api.TaskQueue, "--workflow-id", "by-hand", "--input", `{"selecter":"a=b"}`)
	assert.Contains(t, (&recovery{s, "by-hand"}).ends(failed), `unknown key "selecter"`)
}

func TestTheFleetsWorkflowsReplay(t *testing.T) {
	s := newScene(t, setup{policy: withRules("{name: xid, when: {xid: reset}, methods: [flr], limit: {runs: 1}}")})
	s.sibling("second")
	s.cliOK("pool", "pause", "default")
	rollout := s.startRollout()
	rollout.signal(api.SignalPause, nil)
	s.awaitRollout("the pause", func(r api.RolloutStatus) bool { return r.Waiting == 2 })
	rollout.signal(api.SignalResume, nil)
	s.cliOK("pool", "resume", "default")
	rollout.ends(completed)
	s.logXid(fakehost.GPU1, 119)
	s.await("the rule's reset", func() error { return unless(len(s.events("GPURecovered")) == 2, "it has not ended") })
	s.logXid(fakehost.GPU1, 120)
	s.awaitVerdict("over-limit", 1)

	for file, workflow := range map[string]*recovery{"rollout.json": rollout, "faults.json": s.faultsWorkflow(), "pool.json": {s, "gpu-recovery-pool-default"}} {
		workflow.assertReplays(file)
	}
}
