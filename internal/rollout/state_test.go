package rollout

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/outcome"
)

func ofNodes(count, maxFailures int) *State {
	s := &State{Input: api.Rollout{MaxFailures: maxFailures}, Pools: []Pool{{Name: "p"}}}
	for i := range count {
		s.Pools[0].Waiting = append(s.Pools[0].Waiting, fmt.Sprint("n", i))
	}
	return s
}

func TestHowACanceledRecoveryCounts(t *testing.T) {
	for name, tc := range map[string]struct {
		recall Recall
		reset  *outcome.Reset
		// recovered, failed and waiting
		want []int
	}{
		"taken back by a pause":         {IfNotBegun, nil, []int{0, 0, 1}},
		"canceled with its rollout":     {Always, nil, []int{0, 0, 1}},
		"canceled after a good reset":   {Always, &outcome.Reset{}, []int{1, 0, 0}},
		"canceled by an operator":       {NoRecall, nil, []int{0, 1, 0}},
		"by an operator, after a pause": {TooLate, nil, []int{0, 1, 0}},
	} {
		s := ofNodes(1, 1)
		s.Begin(0, 1, "rollout")
		s.Find("n0").Recall = tc.recall

		s.End("n0", outcome.Outcome{Phase: api.PhaseCanceled, Reset: tc.reset})

		status := s.Status("rollout")
		assert.Equal(t, tc.want, []int{status.Recovered, status.Failed, status.Waiting}, name)
	}
}

func TestRunningNodesAndFailuresAreBoundedAndStillCounted(t *testing.T) {
	s := ofNodes(300, 300)

	begun := s.Begin(0, 1000, "rollout")
	for _, owner := range begun {
		s.End(owner.Node, outcome.Outcome{Phase: api.PhaseFailed})
	}

	assert.Len(t, begun, maxRunning)
	assert.Len(t, s.Status("rollout").Failures, maxFailures)
	assert.Equal(t, "0 of 300 nodes recovered; 200 failed: n0, n1, n2, n3, n4 and 195 more", s.Status("rollout").Message)
}
