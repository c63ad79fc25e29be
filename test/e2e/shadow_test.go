package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// awaitShadowRun returns the result of the nth shadow run, counted from one.
func (s *scene) awaitShadowRun(n int) (status api.Status) {
	s.t.Helper()
	var runs []api.ShadowRun
	s.await(fmt.Sprintf("shadow run number %d", n), func() error {
		time.Sleep(200 * time.Millisecond) // each look is a process
		if report := cliJSON[api.Report](s, "report"); report.Shadow != nil {
			runs = report.Shadow.Runs
		}
		return unless(len(runs) >= n && runs[len(runs)-n].Outcome != "", "there are %+v", runs)
	})
	require.NoError(s.t, s.Client.GetWorkflow(s.ctx, runs[len(runs)-n].WorkflowID, "").Get(s.ctx, &status))
	return status
}

func TestShadowModeTellsWhatWouldHappenAndWritesNothing(t *testing.T) {
	inbox := newInbox(t)
	s := newScene(t, setup{policy: fmt.Sprintf("notifications: [{url: '%s', events: [stalled]}]\n", inbox.url) +
		"defaults: {mode: Shadow, validation: {image: example.com/burn}}\n" + withRules(
		"{name: xid, when: {xid: reset}, methods: [flr], limit: {runs: 1}}", "{name: nvlink, when: {xid: 74}, action: report}",
		"{name: lost, when: {xid: 79}, methods: [reflash]}",
		"{name: hang, when: {nodeCondition: GPUHang}, gpus: [all], action: quarantine, approve: true}")})
	pod, _ := s.protectedPod("db")
	name := pod.Namespace + "/" + pod.Name

	s.logXid(fakehost.GPU0, 74)
	s.logXid(fakehost.GPU0, 119)
	first := s.awaitShadowRun(1)
	assert.Equal(t, []any{api.PhaseShadowed, api.WouldBlock, []string{name}}, []any{first.Phase, first.Shadow.Outcome, first.Shadow.Evict})
	for _, b := range first.Shadow.Blockers {
		assert.Empty(t, b.Hint)
	}
	assert.Regexp(t, "^Shadow mode.*evict "+name+".*db-budget", inbox.await(s, "shadow").Message)

	s.logXid(fakehost.GPU0, 48)
	assert.Contains(t, s.awaitShadowRun(2).Shadow.Why, "has reached its limit")
	s.logXid(fakehost.GPU1, 79)
	assert.Equal(t, api.WouldFail, s.awaitShadowRun(3).Shadow.Outcome)

	s.cliOK("pool", "pause", "default")
	s.setHang(corev1.ConditionTrue)
	repair := s.awaitShadowRun(4).Shadow
	assert.Equal(t, []any{api.WouldQuarantine, []string{name}}, []any{repair.Outcome, repair.Evict})
	assert.Regexp(t, "Approval.*Pool default paused.*db-budget", fmt.Sprint(repair.Blockers))

	report := cliJSON[api.Report](s, "report")
	assert.Equal(t, []int{0, 0, 4, 2, 2, 2},
		[]int{report.Recoveries, len(report.WorstGPUs), len(report.Shadow.Runs), report.Shadow.WouldEvict, report.Shadow.WouldBlock, report.Shadow.WouldQuarantine})
	assert.Contains(t, s.cliOK("report"), "would evict "+name+", then quarantine")
	assert.Contains(t, s.cliOK("report", "-o", "csv"), "wouldEvict,"+name)
	s.awaitMetricLine(`gpu_recovery_shadow_runs_total{outcome="WouldBlock"`)
	page, err := testenv.Get(s.ctx, s.worker.URL+"/metrics")
	require.NoError(t, err)
	assert.NotRegexp(t, "gpu_recovery_(faults_total|recoveries_total|phase_duration)", page)
	var writes []testenv.Request
	s.await("the pause's event", func() error {
		writes = s.requests(func(r testenv.Request) bool { return !slices.Contains([]string{"get", "list", "watch"}, r.Verb) })
		return unless(len(writes) > 0, "there is no write")
	})
	require.Len(t, writes, 1, "only the pause, a person's doing, makes an event")
	assert.Equal(t, "events", writes[0].Object.Resource)
	assert.Empty(t, s.host.Resets())
}

func TestAStandingFaultFollowsItsRuleFromShadowToActiveAndBack(t *testing.T) {
	active := withRules(gatedConditionRule)
	shadow := active + "pools: [{name: default, mode: shadow}]"
	s := newScene(t, setup{policy: shadow})
	s.setHang(corev1.ConditionTrue)
	s.awaitShadowRun(1)

	s.file("policy.yaml", active)
	var r *recovery
	s.await("a real recovery", func() error {
		time.Sleep(200 * time.Millisecond)
		for _, past := range s.pastRecoveries() {
			if strings.HasPrefix(past.WorkflowID, "recover-") {
				r = &recovery{s, past.WorkflowID}
			}
		}
		return unless(r != nil, "there is none")
	})
	r.awaitPhase(api.PhaseAwaitingApproval)
	require.NotEmpty(t, s.fenceEffect())

	s.file("policy.yaml", shadow)
	r.ends(canceled)
	assert.Contains(t, r.status().Message, "shadow mode")
	s.awaitNoFence()
	s.awaitShadowRun(2)

	byHand := s.start(func(r *api.Request, _ *client.StartWorkflowOptions) { r.Rule = "hang" })
	byHand.awaitPhase(api.PhaseAwaitingApproval)
	byHand.signal(api.SignalApprove, nil)
	byHand.assertRecovers()
}

func TestAStormInShadowModeTellsOfTheBreakerAndDoesNotTripIt(t *testing.T) {
	s := newScene(t, setup{noAgent: true, policy: "pools: [{name: default, breaker: {nodes: 2}}]\n" +
		withRules("{name: hang, when: {nodeCondition: GPUHang}, gpus: [all], action: quarantine, mode: shadow}")})
	other := *s
	other.node = s.addNode("other")

	s.setHang(corev1.ConditionTrue)
	assert.Empty(t, s.awaitShadowRun(1).Shadow.Blockers)
	other.setHang(corev1.ConditionTrue)

	assert.Contains(t, fmt.Sprint(s.awaitShadowRun(2).Shadow.Blockers), "its breaker would trip: 2 nodes faulted")
	assert.NotContains(t, s.cliOK("pool", "status"), "breaker")
}

func TestPolicyCheckNamesTheAlertThatWouldActOnceItsRuleDoes(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	_, url := s.startAlertedWorker("defaults: {mode: shadow}\n" + withRules(alertRule))
	s.await("the alert to be taken", func() error {
		_, answer := s.postAlert(url, alertsToken, fmt.Sprintf(`"pci_bus_id":%q`, fakehost.GPU0), time.Now())
		return unless(strings.Contains(answer, "1 of 1"), "%s", answer)
	})
	s.awaitShadowRun(1)

	assert.Contains(t, s.cliOK("policy", "check", s.file("active.yaml", withRules(alertRule))),
		s.node.Name+": the alert GPULost stands, and rule alert would start a recovery at once")
}
