package triggers

import (
	"log/slog"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

func TestAChangeOfModeReachesTheOpenWorkflowsThatItConcerns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rule = "rules: [{name: a, when: {alert: GPULost}}]\n"
		s, path := newSite(t, 4), write(t, rule)
		store, err := policy.Open(path)
		require.NoError(t, err)
		s.open["gpu-1"], s.open["gpu-2"] = true, true
		for _, node := range s.nodes[:2] {
			node.Labels = map[string]string{"pool": "new"}
		}
		go store.Watch(t.Context(), func(error) {})
		go WatchCluster(t.Context(), s, store, slog.New(slog.DiscardHandler), s.send, s.listOpen)
		sent := func() (nodes []string) {
			time.Sleep(time.Minute)
			s.mu.Lock()
			defer s.mu.Unlock()
			nodes, s.sent = s.sent, nil
			return nodes
		}
		assert.ElementsMatch(t, []string{"gpu-1", "gpu-2"}, sent(), "the mode may have changed while no worker ran")
		assert.Empty(t, sent())

		require.NoError(t, os.WriteFile(path, []byte(rule+"pools: [{name: new, selector: pool=new, mode: shadow}]"), 0o600))
		assert.Equal(t, []string{"gpu-1"}, sent())
	})
}

func TestAShadowRuleHidesNoChangeOfReasonFromTheActiveOnes(t *testing.T) {
	p, err := policy.Parse([]byte(`rules:
- {name: trial, when: {nodeCondition: GPUHang, reason: "Ring*"}, gpus: [all], mode: shadow}
- {name: fatal, when: {nodeCondition: GPUHang, reason: "*Fatal"}, gpus: [all]}`))
	require.NoError(t, err)
	scanned := func(reason string) map[string]string {
		node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: "GPUHang", Status: corev1.ConditionTrue, Reason: reason}}}}
		return scan(&site{nodes: []*corev1.Node{node}}, p)
	}
	assert.NotEqual(t, scanned("RingSlow"), scanned("RingFatal"))
}
