package drain

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

func TestNothingIsEvictedWithoutFreshProof(t *testing.T) {
	arrive := func(s *stage) { s.change(func(c *Snapshot) { c.Pods = podsNamed("a", "b") }) }

	t.Run("the taint is only in the cache", func(t *testing.T) {
		onStage(t, newJob(), Forever, nil, nil, nil, func(t *testing.T, s *stage) {
			s.locked(func() { s.live = &Snapshot{Node: &corev1.Node{ObjectMeta: newNode().ObjectMeta}} })
			arrive(s)
			assert.Empty(t, s.after(time.Minute))
			assert.ErrorIs(t, <-s.done, contract.ErrTaintLost)
		})
	})
	t.Run("Temporal no longer waits for the step", func(t *testing.T) {
		onStage(t, newJob(), Forever, nil, nil, nil, func(t *testing.T, s *stage) {
			s.locked(func() { s.wanted = func() error { return contract.ErrUnconfirmed } })
			arrive(s)
			assert.Empty(t, s.after(time.Minute))
			assert.Contains(t, s.blockers(), contract.ErrUnconfirmed.Error())

			s.locked(func() { s.wanted = nil })
			assert.Subset(t, s.after(throttle), []string{"a", "b"})
		})
	})
	t.Run("the worker freezes with the answer in hand", func(t *testing.T) {
		onStage(t, newJob(), Forever, nil, nil, nil, func(t *testing.T, s *stage) {
			s.locked(func() { s.wanted = func() error { time.Sleep(contract.ProofLasts); return nil } })
			s.change(func(c *Snapshot) { c.Pods = podsNamed("a") })
			assert.Empty(t, s.after(time.Minute))
			s.change(func(c *Snapshot) { c.Pods = nil })
			s.after(contract.ProofLasts)
		})
	})
}

func TestAProofIsSharedOnlyBriefly(t *testing.T) {
	onStage(t, newJob(), Forever, nil, nil, nil, func(t *testing.T, s *stage) {
		var proofs atomic.Int32
		s.locked(func() { s.wanted = func() error { proofs.Add(1); return nil } })
		arrive := func(name string, wait time.Duration) int32 {
			s.change(func(c *Snapshot) { c.Pods = podsNamed(name) })
			assert.Contains(t, s.after(wait), name)
			return proofs.Load()
		}
		assert.EqualValues(t, 1, arrive("a", shareFor/2))
		assert.EqualValues(t, 1, arrive("b", shareFor/2))
		assert.EqualValues(t, 2, arrive("c", shareFor/2))
	})
}
