package workflows

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/rollout"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/recovery"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// rolloutSaga is a fleet whose recoveries take ten minutes each.
type rolloutSaga struct {
	*saga
	mu      sync.Mutex
	broken  map[string]bool
	endsAt  map[string]time.Duration
	poolOf  map[string]string
	busiest map[string]int
	starts  int
	recalls []contract.Recall

	// gangOf has the nodes that are not idle. opensAt is when the pools' window opens.
	gangOf  map[string]string
	opensAt time.Duration
	// begunAt has each node's latest start.
	begunAt map[string]time.Duration
	// steered are the nodes with the taint, and steeredAtStart those that had it when a node began.
	steered        map[string]bool
	steeredAtStart map[string][]string
	approved       []string
	announced      []contract.Announcement
}

func newRolloutSaga(t *testing.T, nodes, slots map[string]int) *rolloutSaga {
	s := &rolloutSaga{saga: newSaga(t), broken: map[string]bool{}, endsAt: map[string]time.Duration{}, poolOf: map[string]string{}, busiest: map[string]int{}}
	var pools []contract.RolloutPool
	for name, count := range nodes {
		p := contract.RolloutPool{Name: name}
		for i := range count {
			node := fmt.Sprint(name, "-", i)
			p.Waiting, s.poolOf[node] = append(p.Waiting, node), name
		}
		pools = append(pools, p)
	}
	s.activities["SelectNodes"] = func(string) ([]contract.RolloutPool, error) { return pools, nil }
	s.gangOf, s.steered = map[string]string{}, map[string]bool{}
	s.begunAt, s.steeredAtStart = map[string]time.Duration{}, map[string][]string{}
	s.activities["ChooseNodes"] = func(in contract.ChoiceInput) (contract.Choice, error) { return s.choose(in, slots[in.Pool]), nil }
	s.activities["SteerWork"] = s.steer
	s.activities["ApproveRecoveries"] = func(owners []contract.Owner, _ api.Action) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, owner := range owners {
			s.approved = append(s.approved, owner.Node)
		}
		return nil
	}
	s.activities["Announce"] = func(a contract.Announcement) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.announced = append(s.announced, a)
		return nil
	}
	s.activities["AwaitOutcome"] = s.awaitOutcome
	s.activities["RecallRecovery"] = func(r contract.RolloutRecovery) (bool, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.recalls = append(s.recalls, r.Recall)
		return r.Recall == contract.RecallAlways, nil // each has begun its reset
	}
	s.recovery = s.recoverNode
	return s
}

func (s *rolloutSaga) choose(in contract.ChoiceInput, slots int) (choice contract.Choice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	nodes := make([]rollout.Node, len(in.Waiting))
	for i, name := range in.Waiting {
		if nodes[i] = (rollout.Node{Name: name, Idleness: contract.Idle}); s.gangOf[name] != "" {
			nodes[i] = rollout.Node{Name: name, Gangs: []string{s.gangOf[name]}}
		}
	}
	if s.opensAt > 0 {
		choice.OpensAt = s.began.Add(s.opensAt)
	}
	choice.Batches = rollout.Next(rollout.Order(nodes, slots), rollout.Free(in, slots), in.Running)
	return choice
}

func (s *rolloutSaga) steer(in contract.SteerInput) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, node := range in.Nodes {
		if s.steered[node] = true; !in.Away {
			delete(s.steered, node)
		}
	}
	return nil
}

func (s *rolloutSaga) steeredNodes() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.steered))
}

func (s *rolloutSaga) recoverNode(ctx workflow.Context, r api.Request) error {
	assert.True(s.t, r.Unattended)
	s.mu.Lock()
	s.endsAt[r.Node] = s.elapsed() + 10*time.Minute
	s.starts++
	if s.begunAt[r.Node] = s.elapsed(); s.gangOf[r.Node] != "" {
		s.steeredAtStart[r.Node] = slices.Sorted(maps.Keys(s.steered))
	}
	busy := 0
	for node, end := range s.endsAt {
		if end > s.elapsed() && s.poolOf[node] == s.poolOf[r.Node] {
			busy++
		}
	}
	s.busiest[s.poolOf[r.Node]] = max(busy, s.busiest[s.poolOf[r.Node]])
	s.mu.Unlock()
	return workflow.Sleep(ctx, 10*time.Minute)
}

func (s *rolloutSaga) awaitOutcome(ctx context.Context, owner contract.Owner) (contract.Outcome, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := contract.Outcome{Phase: api.PhaseRecovered}
	if s.broken[owner.Node] {
		o = contract.Outcome{Phase: api.PhaseQuarantined, Message: "it stayed dead"}
	}
	return o, s.answerAt(ctx, s.endsAt[owner.Node], o)
}

func (s *rolloutSaga) status() (status api.RolloutStatus) {
	answer, err := s.env.QueryWorkflow(api.QueryStatus)
	require.NoError(s.t, err)
	require.NoError(s.t, answer.Get(&status))
	return status
}

func (s *rolloutSaga) run(maxFailures int) (api.RolloutStatus, error) {
	err := s.play(api.RolloutWorkflow, func() []any { return []any{&json.RawMessage{}, &rollout.State{}} },
		api.Rollout{Selector: "a=b", GPUs: []string{"all"}, MaxFailures: maxFailures}, nil)
	assert.Empty(s.t, s.steeredNodes(), "however it ends, it leaves no taint")
	return s.status(), err
}

func TestARolloutOfAThousandNodesKeepsToItsSlotsAndItsHistorySmall(t *testing.T) {
	slots := map[string]int{"training": 90, "inference": 7}
	s := newRolloutSaga(t, map[string]int{"training": 900, "inference": 100}, slots)

	status, err := s.run(0)

	require.NoError(t, err)
	assert.Equal(t, []any{api.RolloutCompleted, "1000 of 1000 nodes recovered"}, []any{status.Phase, status.Message})
	assert.Equal(t, 1000, s.starts)
	assert.Equal(t, slots, s.busiest)
	assert.Greater(t, s.runs, 3)
	assert.Less(t, s.longest, 2*step.HistoryLimit)
}

func TestHowARolloutEnds(t *testing.T) {
	for name, tc := range map[string]struct {
		broken      []string
		maxFailures int
		phase       api.RolloutPhase
		kind        string
		message     string
	}{
		"at the first failure": {[]string{"p-2"}, 0, api.RolloutHalted, api.ErrorHalted, "2 of 6 nodes recovered; 1 failed: p-2; that is the limit, so 3 were not begun"},
		"at the second":        {[]string{"p-0", "p-3"}, 2, api.RolloutHalted, api.ErrorHalted, "2 of 6 nodes recovered; 2 failed: p-0, p-3; that is the limit, so 2 were not begun"},
		"under the limit":      {[]string{"p-0"}, 2, api.RolloutFailed, api.ErrorFailed, "5 of 6 nodes recovered; 1 failed: p-0"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newRolloutSaga(t, map[string]int{"p": 6}, map[string]int{"p": 1})
			for _, node := range tc.broken {
				s.broken[node] = true
			}
			s.renewAt(15*time.Minute, api.SignalResume, nil)

			status, err := s.run(tc.maxFailures)

			failure, failed := errors.AsType[*temporal.ApplicationError](err)
			require.True(t, failed, "%v", err)
			assert.Equal(t, []any{tc.phase, tc.kind, tc.message}, []any{status.Phase, failure.Type(), failure.Message()})
			assert.Equal(t, "it stayed dead", status.Failures[0].Message)
		})
	}
}

func TestARolloutsPauseOutlivesAContinueAsNew(t *testing.T) {
	s := newRolloutSaga(t, map[string]int{"p": 6}, map[string]int{"p": 2})
	s.at(time.Minute, func() { s.signal("a mistyped signal", nil) })
	s.renewAt(2*time.Minute, api.SignalPause, nil)
	s.at(time.Hour, func() {
		status := s.status()
		assert.Equal(t, []any{api.RolloutPaused, 2, 4}, []any{status.Phase, status.Recovered, status.Waiting})
		assert.Empty(t, s.steeredNodes())
		s.signal(api.SignalResume, nil)
	})

	status, err := s.run(0)

	require.NoError(t, err)
	assert.Equal(t, []any{6, s.began, 2}, []any{status.Recovered, status.StartedAt, s.runs})
	assert.Equal(t, []contract.Recall{contract.RecallIfNotBegun, contract.RecallIfNotBegun}, s.recalls)
}

func TestACanceledRolloutSeesItsRecoveriesToTheirEnd(t *testing.T) {
	for name, cancel := range map[string]func(*rolloutSaga){
		"by its signal": func(s *rolloutSaga) { s.signal(api.SignalCancel, nil) },
		"by Temporal":   func(s *rolloutSaga) { s.env.CancelWorkflow() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newRolloutSaga(t, map[string]int{"p": 6}, map[string]int{"p": 2})
			s.at(time.Minute, func() { cancel(s) })
			s.at(2*time.Minute, func() { assert.Equal(t, api.RolloutStopping, s.status().Phase) })
			s.renewAt(3*time.Minute, api.SignalResume, nil)

			status, err := s.run(0)

			assert.True(t, temporal.IsCanceledError(err), "%v", err)
			assert.Equal(t, []any{api.RolloutCanceled, 2, 4}, []any{status.Phase, status.Recovered, status.Waiting})
			assert.Equal(t, []contract.Recall{contract.RecallAlways, contract.RecallAlways}, s.recalls)
		})
	}
}

func TestARolloutTakesIdleNodesAndThenEachGangWhereItIsByThen(t *testing.T) {
	s := newRolloutSaga(t, map[string]int{"p": 5}, map[string]int{"p": 2})
	s.gangOf = map[string]string{"p-0": "red", "p-1": "blue", "p-2": "red", "p-3": "blue"}
	s.at(5*time.Minute, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.gangOf["p-2"], s.gangOf["p-3"] = "blue", "red"
	})

	_, err := s.run(0)

	require.NoError(t, err)
	minutes := map[string]int{}
	for node, at := range s.begunAt {
		minutes[node] = int(at.Minutes())
	}
	assert.Equal(t, map[string]int{"p-4": 0, "p-0": 10, "p-3": 10, "p-1": 20, "p-2": 20}, minutes)
	assert.Equal(t, []string{"p-0", "p-1", "p-2", "p-3"}, s.steeredAtStart["p-0"])
	assert.Equal(t, []string{"p-1", "p-2"}, s.steeredAtStart["p-1"])
}

func TestARolloutReviewsItsChoiceBeforeTheWindowOpens(t *testing.T) {
	for moves, recalls := range map[bool][]contract.Recall{false: nil, true: {contract.RecallIfNotBegun}} {
		s := newRolloutSaga(t, map[string]int{"p": 2}, map[string]int{"p": 1})
		s.opensAt = 5 * time.Minute
		s.at(time.Minute, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if moves {
				s.gangOf["p-0"] = "red"
			}
		})

		_, err := s.run(0)

		require.NoError(t, err)
		assert.Equal(t, recalls, s.recalls)
	}
}

func TestARolloutAsksOnceAndItsApprovalOutlivesAContinueAsNew(t *testing.T) {
	s := newRolloutSaga(t, map[string]int{"p": 4}, map[string]int{"p": 2})
	gate := func(node string) contract.Gate {
		return contract.Gate{Node: node, Method: api.MethodReboot, Expires: s.began.Add(time.Hour)}
	}
	s.renewAt(time.Minute, contract.SignalGate, gate("p-0"))
	s.renewAt(2*time.Minute, api.SignalResume, nil)
	s.at(3*time.Minute, func() { s.signal(contract.SignalGate, gate("p-1")) })
	s.at(4*time.Minute, func() {
		status := s.status()
		assert.Equal(t, []any{api.RolloutAwaitingApproval, s.began.Add(time.Hour)}, []any{status.Phase, status.ApproveBy})
	})
	s.renewAt(5*time.Minute, api.SignalApprove, nil)
	s.at(6*time.Minute, func() { assert.Equal(t, api.RolloutRunning, s.status().Phase) })

	status, err := s.run(0)

	require.NoError(t, err)
	assert.True(t, status.Approved)
	assert.Equal(t, []string{"p-0", "p-1"}, s.approved, "the others begin with the approval")
	assert.Len(t, s.announced, 1)
	assert.Greater(t, s.runs, 1)
}

// recoverFor runs a recovery with a rollout's memo, as the child of that rollout if one is named.
func (s *stage) recoverFor(parent string, part contract.RolloutPart) api.Status {
	s.t.Helper()
	s.on("AwaitGangTaints").Return(nil)
	s.succeedByDefault()
	require.NoError(s.t, s.SetMemoOnStart(map[string]any{contract.MemoRollout: part}))
	input, err := json.Marshal(api.Request{Node: "n", GPUs: []string{string(gpuA)}, Unattended: true})
	require.NoError(s.t, err)
	s.ExecuteWorkflow(func(ctx workflow.Context, input json.RawMessage) (api.Status, error) {
		if parent != "" {
			workflow.GetInfo(ctx).ParentWorkflowExecution = &workflow.Execution{ID: parent}
		}
		return recovery.Workflow(ctx, input)
	}, json.RawMessage(input))
	return s.status()
}

// gatedTwice needs approval before its first reset, which fails, and before the reboot that follows.
func gatedTwice(t *testing.T, opensIn time.Duration) *stage {
	s := newStage(t)
	s.settings.Approval.Methods = []api.Method{api.MethodAuto, api.MethodReboot}
	s.ladder = append(s.ladder, plannedMethod(api.MethodReboot, gpuA, gpuB))
	s.on("Reset").Return(resetEnds(api.OutcomeFailed)).Once()
	s.on("MeasurePool").Return(contract.PoolLimits{OpensAt: s.began.Add(opensIn)}, nil)
	return s
}

func TestARolloutsApprovalPassesEveryGateAndNoCallerCanClaimIt(t *testing.T) {
	assert.Equal(t, api.PhaseRecovered, gatedTwice(t, 0).recoverFor("roll", contract.RolloutPart{Approved: true}).Phase)

	s := gatedTwice(t, 0)
	assert.Contains(t, s.recoverFor("", contract.RolloutPart{Approved: true}).Message, "not approved")
	assert.Empty(t, s.started("Taint"))
}

func TestARolloutsGateOutlastsTheWaitForTheWindow(t *testing.T) {
	const day = 24 * time.Hour
	s := gatedTwice(t, 5*day)
	s.at(5*day+time.Hour, func() { s.signal(contract.SignalApproveAll, nil) })

	assert.Equal(t, api.PhaseRecovered, s.recoverFor("roll", contract.RolloutPart{}).Phase)
	for _, a := range inputsOf[contract.Announcement](s, "Announce") {
		assert.NotEqual(t, contract.NotifyAwaitingApproval, a.Notify, "the rollout asks, once for all its nodes")
	}

	expired := gatedTwice(t, 5*day).recoverFor("roll", contract.RolloutPart{})
	assert.Equal(t, []any{api.PhaseFailed, 6 * day}, []any{expired.Phase, expired.EndedAt.Sub(expired.StartedAt).Round(time.Hour)})
}

func TestANodesOwnApprovalInARolloutPassesOneGate(t *testing.T) {
	s := gatedTwice(t, 0)
	s.at(time.Minute, func() { s.signal(api.SignalApprove, nil) })
	s.at(time.Hour, func() {
		assert.Equal(t, string(api.MethodReboot), s.status().Blockers[0].Name)
		s.signal(contract.SignalApproveAll, nil)
	})

	assert.Equal(t, api.PhaseRecovered, s.recoverFor("roll", contract.RolloutPart{}).Phase)
}

func TestAGangsNodeEvictsOnlyOnceTheOthersAreTainted(t *testing.T) {
	s, together := newStage(t), contract.Together{ID: "red", Size: 2}
	s.on("AwaitGangTaints").After(time.Second).Return(nil)

	assert.Equal(t, api.PhaseRecovered, s.recoverFor("roll", contract.RolloutPart{Together: together}).Phase)

	assert.Equal(t, together, inputsOf[contract.JoinInput](s, "JoinPool")[0].Ticket.Together)
	assert.Equal(t, []string{"Taint", "AwaitGangTaints"}, s.from("Taint")[:2])
	assert.Equal(t, time.Second, s.started("Evict")[0].at)
}
