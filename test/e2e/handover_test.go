package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// rulesToHandOver are those that doctor asks for, which test/install compares with the chart's.
func rulesToHandOver(spec contract.HandOver) (rules []rbacv1.PolicyRule) {
	for _, need := range slices.Concat(kube.Needs(), kube.HandOverNeeds(spec), []kube.Need{kube.DeviceRuleNeed()}) {
		rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{need.Group}, Resources: []string{need.Resource}, Verbs: need.Verbs})
	}
	return rules
}

// withoutAgent adds a node that has no host behind it.
func (s *scene) withoutAgent(suffix string) *scene {
	other := *s
	other.node = s.addNode(suffix)
	return &other
}

func (s *scene) awaitHandOverWaits(words string) {
	s.t.Helper()
	s.await("the hand-over to wait for "+words, func() error {
		report := s.nodeReport()
		waits := func(b api.Blocker) bool { return b.Kind == api.BlockerHandOver && strings.Contains(b.Reason, words) }
		return unless(report.State == api.StateQuarantined && slices.ContainsFunc(report.StateBlockers, waits), "it is %+v", report)
	})
}

func (s *scene) awaitStateLabel(state api.NodeState) {
	s.t.Helper()
	s.await("the label "+string(state), func() error {
		labels := read(s, s.node).Labels
		return unless(labels[api.LabelState] == string(state), "they are %v", labels)
	})
}

func TestADrainedNodeIsHandedOverOnceAndAReleaseTakesThatBack(t *testing.T) {
	in := newInbox(t)
	s := newScene(t, setup{
		rules:  rulesToHandOver(contract.HandOver{Condition: &contract.HandOverCondition{}}),
		policy: in.policy() + "defaults: {handOver: {labels: {health: replace}, annotations: {why: gpu}, condition: {type: Dead}}}",
	})
	isDead := func() bool {
		return slices.ContainsFunc(read(s, s.node).Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == "Dead" && c.Status == corev1.ConditionTrue })
	}
	s.label("health", "good")
	pod := s.pod("job")
	s.taintQuarantinedByHand()
	s.awaitHandOverWaits("still runs " + s.Name + "/job")
	s.cliOK("pool", "pause", "default")
	remove(s, pod)
	s.awaitHandOverWaits("paused")
	time.Sleep(aWhile)
	require.Equal(t, "good", read(s, s.node).Labels["health"])

	s.cliOK("pool", "resume", "default")

	s.awaitStateLabel(api.StateHandedOver)
	assert.Equal(t, "replace", read(s, s.node).Labels["health"])
	assert.Equal(t, "gpu", read(s, s.node).Annotations["why"])
	assert.True(t, isDead())
	assert.Equal(t, s.node.Name, in.await(s, "handed-over").Node)
	s.awaitEvents("GPUHandedOver", 1)
	require.NoError(t, s.worker.Restart(s.ctx))
	assert.Equal(t, api.StateHandedOver, cliJSON[api.Fleet](s, "status").Nodes[0].State)

	s.cliOK("release", s.node.Name)

	assert.Equal(t, api.StateInService, s.nodeReport().State)
	assert.Equal(t, "good", read(s, s.node).Labels["health"])
	s.await("the condition to go", func() error { return unless(!isDead(), "it is there") })
	assert.NotContains(t, read(s, s.node).Annotations, "why")
	assert.NotContains(t, read(s, s.node).Annotations, "gpu-recovery/hand-over")
	assert.Len(t, s.events("GPUHandedOver"), 1)
}

func TestTwoWorkersDeleteNoMoreNodesThanThePoolAllows(t *testing.T) {
	const policy = "pools: [{name: default, maxConcurrent: 1, handOver: {deleteNode: true}}]"
	s := newScene(t, setup{noAgent: true, rules: rulesToHandOver(contract.HandOver{DeleteNode: true}), policy: policy})
	first, second := s.worker, s.withoutAgent("second")
	s.startWorker(policy)
	isDeleted := func(s *scene) bool {
		_, err := testenv.Read(s.ctx, s.Cluster, s.node)
		return apierrors.IsNotFound(err)
	}

	s.taintQuarantinedByHand()
	second.taintQuarantinedByHand()

	s.await("a Node to go", func() error { return unless(isDeleted(s) || isDeleted(second), "both are there") })
	if isDeleted(second) { // a taint by hand has no date until a worker notes one
		s, second = second, s
	}
	require.NoError(t, first.Restart(s.ctx))
	second.awaitHandOverWaits(s.node.Name + " replaced")
	time.Sleep(aWhile)
	assert.Equal(t, api.StateQuarantined, second.nodeReport().State)
	assert.Equal(t, api.StateHandedOver, s.nodeReport().State)
	assert.Regexp(t, s.node.Name+` +handed-over \(deleted\)`, s.cliOK("status"))

	s.addNode("replacement")
	s.await("the other Node to go", func() error { return unless(isDeleted(second), "it is there") })

	second.node = s.addNode(strings.TrimPrefix(second.node.Name, s.Name+"-")) // its kubelet still runs
	second.awaitStateLabel(api.StateHandedOver)
	assert.Len(t, second.events("GPUHandedOver"), 1)
}

func TestAHandOverThatIsNotPermittedChangesNothingAndSaysSo(t *testing.T) {
	s := newScene(t, setup{policy: "defaults: {handOver: {labels: {dead: 'yes'}, deleteNode: true}}"})

	s.taintQuarantinedByHand()

	s.awaitHandOverWaits("may not delete nodes")
	assert.NotContains(t, read(s, s.node).Labels, "dead")
	assert.Contains(t, s.cli("doctor", s.node.Name).Output(), "may not delete nodes")
}
