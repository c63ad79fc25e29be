package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func (s *scene) awaitReboot() {
	s.t.Helper()
	s.await("the reboot command", func() error { return unless(len(s.host.Resets()) > 0, "it has not run") })
}

func (s *scene) evictionsMade() int {
	return len(s.requests(func(r testenv.Request) bool { return r.Object.Subresource == "eviction" }))
}

func TestARebootKeepsToTheBudgetOfAPodThatAResetWouldLeave(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		option  testenv.PodOption
		kept    bool
		evicted bool
	}{
		"tolerating":          {option: testenv.Tolerating(""), evicted: true},
		"in a kept namespace": {option: testenv.Labeled("tier", "system"), kept: true, evicted: true},
		"exempt":              {option: testenv.Labeled(api.LabelExempt, "true")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{noAgent: true, noWorker: true})
			s.startAgent("--allow-reboot")
			if c.kept {
				s.startWorker("defaults: {keepNamespaces: [" + s.Name + "]}")
			} else {
				s.startWorker("")
			}
			pod, budget := s.protectedPod("db", c.option)

			r := s.start(resetting(api.MethodReboot, fakehost.GPU0))

			r.awaitBlocker(api.BlockerBudget, "db-budget")
			r.assertWaits()
			s.relax(budget)
			s.awaitReboot()
			_, gone := s.Cluster.Kubelet.GoneAt(pod)
			assert.Equal(t, c.evicted, gone)
		})
	}
}

func TestAReplicaThatComesStraightBackIsEvictedOnce(t *testing.T) {
	t.Parallel()
	t.Run("on the GPU, it is named", func(t *testing.T) {
		s := newScene(t, setup{})
		s.setAllocatable(2)
		create(s, testenv.Deployment(s.Name, "serve", 1, s.onSiteNodes(), testenv.Tolerating(""), askingForAGPU,
			testenv.StopsAfter(aWhile))) // or the drain may be over before a slow controller has replaced it
		s.podsOf("serve", 1)

		failure := s.start(draining(api.Drain{Timeout: "15s"})).ends(failed)

		assert.Contains(t, failure, "tolerates the taint")
		assert.Equal(t, 1, s.evictionsMade())
		s.assertLeftAlone()
	})
	t.Run("with no GPU, it does not hold up a reboot", func(t *testing.T) {
		s := newScene(t, setup{noAgent: true})
		s.startAgent("--allow-reboot")
		create(s, testenv.Deployment(s.Name, "dns", 1, s.onSiteNodes(), testenv.Tolerating("")))
		s.podsOf("dns", 1)

		s.start(resetting(api.MethodReboot, fakehost.GPU0))

		s.awaitReboot()
		assert.Equal(t, 1, s.evictionsMade())
	})
}
