package marks

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
)

const plugin, dcgm, own = operatorPrefix + "device-plugin", operatorPrefix + "dcgm", "example.com/exporter"

var first, second = Owner{Node: "n", NodeUID: "u", WorkflowID: "w1", Run: "r1"}, Owner{Node: "n", NodeUID: "u", WorkflowID: "w2", Run: "r2"}

func newNode() *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: "n", UID: "u", Annotations: map[string]string{"theirs": "x"},
			Labels: map[string]string{plugin: "true", dcgm: "false", own: "v2"},
		},
		Spec: corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{{Key: "theirs", Effect: corev1.TaintEffectNoSchedule}}},
	}
}

func marked() *corev1.Node {
	node := newNode()
	for range 2 { // every step can run twice
		first.Mark(node, true)
		first.Pause(node, ClientLabels([]string{own}))
		first.Arm(node, Reset{})
	}
	return node
}

func TestUndoLeavesTheNodeExactlyAsFound(t *testing.T) {
	node := marked()
	require.NoError(t, first.Check(node))
	assert.Equal(t, map[string]string{plugin: Paused, dcgm: "false", own: Paused}, node.Labels)
	assert.Equal(t, "w1", node.Annotations[api.AnnotationWorkflow])

	// The guard and the sweeper know only what the node says.
	Read(node).Undo(node)
	assert.Equal(t, newNode(), node)
}

func TestARunLeavesAnothersMarksAlone(t *testing.T) {
	node := marked()
	assert.Equal(t, first, second.Mark(node, true).Owner)
	second.Undo(node)
	assert.Equal(t, marked(), node)
	assert.ErrorIs(t, second.Check(node), ErrTaintLost)
	node.UID = "replaced"
	assert.ErrorIs(t, first.Check(node), ErrNodeGone)
}

func TestLabelsComeBackAfterAnOperatorRemovedTheTaint(t *testing.T) {
	node := marked()
	node.Spec.Taints = node.Spec.Taints[:1]
	Read(node).Undo(node)
	assert.Equal(t, newNode(), node)
}

func TestATaintWithoutItsRecordStillComesOff(t *testing.T) {
	node := newNode()
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: api.TaintInProgress, Effect: corev1.TaintEffectNoSchedule})
	Read(node).Undo(node)
	assert.Equal(t, newNode(), node)
}

func TestOnlyOurOwnPauseIsRestored(t *testing.T) {
	node := marked()
	node.Labels[plugin], node.Labels[own] = Paused+"_"+upgradeMark, "v3"
	assert.Equal(t, []string{plugin}, HeldByUpgrade(node))
	first.Undo(node)
	assert.Equal(t, map[string]string{plugin: upgradeMark, dcgm: "false", own: "v3"}, node.Labels)
}

func TestQuarantinesAddUpAndLiftTogether(t *testing.T) {
	node := newNode()
	Quarantine{Reason: "one", GPUs: []string{"b"}, DevicesOnly: true}.Impose(node)
	assert.Len(t, node.Spec.Taints, 1)
	Quarantine{Reason: "two", GPUs: []string{"a"}}.Impose(node)
	Quarantine{Reason: "three", GPUs: []string{"a"}, DevicesOnly: true}.Impose(node)
	assert.Len(t, node.Spec.Taints, 2)
	assert.Equal(t, &Quarantine{Reason: "three", GPUs: []string{"a", "b"}, Release: "gpu-recovery release n"}, ReadQuarantine(node))

	byHand := node.DeepCopy()
	byHand.Spec.Taints = nil
	assert.Nil(t, ReadQuarantine(byHand))
	Lift(node)
	assert.Equal(t, newNode(), node)
}
