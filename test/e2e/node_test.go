package e2e

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
)

func addTaint(key, value string) func(*corev1.Node) {
	return func(n *corev1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffectNoSchedule})
	}
}

// markByOthers cordons and taints the node, as the recovery must also leave it.
func (s *scene) markByOthers() {
	s.t.Helper()
	s.node = edit(s, s.node, func(n *corev1.Node) {
		n.Spec.Unschedulable = true
		addTaint("example.com/maintenance", "tonight")(n)
	})
}

func TestACordonAndOtherTaintsStayAsFound(t *testing.T) {
	s := newScene(t, setup{})
	pod := s.pod("job")
	s.markByOthers()

	s.start().assertRecovers(pod)
}

func TestATaintWrittenAtTheSameMomentIsNotLost(t *testing.T) {
	t.Parallel()
	// The other write lands after the worker has read the node, and before its own write does.
	for name, afterReset := range map[string]bool{"while tainting": false, "while untainting": true} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{noWorker: true})
			writing, overtaken := make(chan struct{}), make(chan struct{})
			s.startWorkerBehind(s.holdFirst(func(r *http.Request) bool {
				return isNodeWrite(r) && (len(s.host.Resets()) > 0) == afterReset
			}, writing, overtaken))

			r := s.start()

			s.awaitClosed("the worker's write", writing)
			theirs := addTaint("example.com/theirs", "")
			edit(s, s.node, theirs)
			theirs(s.node)
			close(overtaken)
			r.assertRecovers()
		})
	}
}

func TestATaintWhoseAnswerWasLostStillComesOff(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	var lost atomic.Bool
	s.startWorkerBehind(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if isNodeWrite(r) && lost.CompareAndSwap(false, true) {
			forward.ServeHTTP(httptest.NewRecorder(), r)
			http.Error(w, "the answer was lost", http.StatusGatewayTimeout)
			return
		}
		forward.ServeHTTP(w, r)
	})

	s.start().assertRecovers()

	assert.True(t, lost.Load())
}

func TestWithoutItsTaintARecoveryStopsAndSaysWhy(t *testing.T) {
	t.Parallel()
	for name, block := range map[string]func(*scene) (unblock func()){
		"during the drain": func(s *scene) func() {
			_, budget := s.protectedPod("db")
			return func() { s.relax(budget) }
		},
		"during the wait for a process": func(s *scene) func() {
			holder := s.host.AddHolder(fakehost.Holder{GPU: fakehost.GPU0})
			return func() { s.host.RemoveHolder(holder) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{})
			unblock := block(s)
			r := s.start()
			s.awaitTaint()
			r.awaitStatus("a blocker", func(s api.Status) bool { return len(s.Blockers) > 0 })

			edit(s, s.node, func(n *corev1.Node) {
				n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == api.TaintInProgress })
			})
			unblock()

			assert.Contains(t, r.ends(failed), api.TaintInProgress)
			s.assertLeftAlone()
		})
	}
}

func TestADeletedNodeEndsTheRecovery(t *testing.T) {
	s := newScene(t, setup{})
	s.protectedPod("db")
	r := s.start()
	r.awaitBlocker(api.BlockerBudget, "db-budget")

	remove(s, s.node)

	assert.Contains(t, r.ends(failed), "deleted")
	assert.Empty(t, s.host.Resets())
}

func TestANewNodeOfTheSameNameIsLeftAlone(t *testing.T) {
	s := newScene(t, setup{})
	_, budget := s.protectedPod("db")
	r := s.start()
	r.awaitBlocker(api.BlockerBudget, "db-budget")

	remove(s, s.node)
	s.node = s.addNode("gpu")
	newcomer := s.pod("newcomer")
	s.relax(budget)

	assert.Contains(t, r.ends(failed), "replaced")
	s.assertLeftAlone(newcomer)
}

func TestADeletedNodeIsNoticedWhileItsAgentIsSilent(t *testing.T) {
	s := newScene(t, setup{})
	_, budget := s.protectedPod("db")
	r := s.start(draining(api.Drain{Timeout: "never"}))
	r.awaitBlocker(api.BlockerBudget, "db-budget")
	s.agent.Kill()
	s.relax(budget)
	r.awaitBlocker(api.BlockerAgent, s.node.Name)

	remove(s, s.node)

	assert.Contains(t, r.ends(failed), "deleted")
}
