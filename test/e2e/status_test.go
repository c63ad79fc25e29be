package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// awaitOnPage waits until `status` shows the scene's node blocked by that kind of thing.
func (s *scene) awaitOnPage(kind api.BlockerKind) (found api.NodeStatus) {
	s.t.Helper()
	s.await("the page to show a blocker "+string(kind), func() error {
		nodes := cliJSON[api.Fleet](s, "status").Nodes
		for _, found = range nodes {
			if found.Node == s.node.Name && len(found.Blockers) > 0 && found.Blockers[0].Kind == kind {
				return nil
			}
		}
		return unless(false, "it has %+v", nodes)
	})
	return found
}

func (s *scene) nodeReport() api.NodeReport { return cliJSON[api.NodeReport](s, "status", s.node.Name) }

func (s *scene) taintQuarantinedByHand() {
	edit(s, s.node, func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: api.TaintQuarantined, Effect: corev1.TaintEffectNoSchedule})
	})
}

func TestStatusShowsTheFleetAndEachNodesPresentState(t *testing.T) {
	s := newScene(t, setup{policy: withRules("{name: hang, when: {nodeCondition: GPUHang}, gpus: [all], methods: [flr]}") + "approval: {methods: [sbr]}"})
	queued, gated := s.sibling("queued"), s.sibling("gated")
	assert.Contains(t, s.cliOK("status"), "all in service")
	assert.Equal(t, api.StateInService, s.nodeReport().State, "it never had a recovery")

	pod, budget := s.protectedPod("db")
	r := s.start()
	draining := s.awaitOnPage(api.BlockerBudget)
	assert.Equal(t, api.StateRecovering, draining.State)
	assert.Equal(t, r.id, draining.WorkflowID)
	assert.NotZero(t, draining.Since)
	s.cliOK("pool", "pause", "default")
	queued.setHang(corev1.ConditionTrue)
	gated.start(resetting(api.MethodSBR, "all"))
	fenced := queued.awaitOnPage(api.BlockerPool)
	assert.Equal(t, api.StateSuspect, fenced.State)
	assert.Contains(t, fenced.Reason, "GPUHang")
	assert.NotZero(t, fenced.Since)
	assert.True(t, gated.awaitOnPage(api.BlockerApproval).Waiting)
	assert.Regexp(t, `(?s)1 suspect, 2 waiting, 1 recovering.*Pool default is paused.*db-budget.*-gated.*approval.*-queued.*paused`, s.cliOK("status"))

	s.relax(budget)
	r.assertRecovers(pod)
	assert.Equal(t, api.StateInService, s.nodeReport().State)
	s.taintQuarantinedByHand()
	report := s.nodeReport()
	assert.Equal(t, api.StateQuarantined, report.State)
	assert.Equal(t, r.id, report.WorkflowID)
	assert.NotContains(t, s.cliOK("status", s.node.Name), "Recovered")
	s.awaitMetricLine(`gpu_recovery_nodes{state="quarantined"} 1`)

	require.NoError(t, s.worker.Stop(s.ctx))
	assert.Regexp(t, `(?s)not known.*no worker.*`+r.id, s.cliOK("status", s.node.Name))
}

func TestStatusOfANodeWorksUnderTheReleasedWorker(t *testing.T) {
	t.Parallel()
	servers := *shared
	servers.Binary = testenv.BuildRelease(t)
	s := stage(t, setup{servers: &servers})
	r := s.start()
	r.assertRecovers()
	servers.Binary = shared.Binary

	report := awaitJSON(s, "the worker to be called older", func(report api.NodeReport) bool {
		return strings.Contains(report.StateReason, "older") // a busy one is at first taken for absent
	}, "status", s.node.Name)

	assert.Equal(t, api.StateUnknown, report.State)
	assert.Equal(t, r.id, report.WorkflowID)
}
