package e2e

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	service "go.temporal.io/api/workflowservice/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// attemptOf is which attempt of a workflow's only pending step a worker has, or 0.
func (s *scene) attemptOf(workflowID string) int32 {
	s.t.Helper()
	described, err := s.Client.DescribeWorkflow(s.ctx, workflowID, "")
	require.NoError(s.t, err)
	if pending := described.RawResponse.GetPendingActivities(); len(pending) == 1 && pending[0].GetState() == enumspb.PENDING_ACTIVITY_STATE_STARTED {
		return pending[0].GetAttempt()
	}
	return 0
}

// The heartbeat timeout of these waits is longer than a test waits for anything.
func TestALiveWorkerKeepsItsQuietWaitsAndAFrozenOneLosesThem(t *testing.T) {
	require.Greater(t, contract.QuietTimeout, testenv.Timeout)
	s := newScene(t, setup{})
	pod, budget := s.protectedPod("db")
	r, first := s.start(), s.worker
	r.awaitBlocker(api.BlockerBudget, "db-budget")
	s.startWorker("")
	r.assertWaits()
	r.assertWaits()
	pool := contract.PoolID("default")
	require.Equal(t, []int32{1, 1}, []int32{s.attemptOf(r.id), s.attemptOf(pool)})
	described, err := s.Client.DescribeWorkflow(s.ctx, pool, "")
	require.NoError(t, err)
	assert.Nil(t, described.RawResponse.GetPendingActivities()[0].GetLastHeartbeatTime(), "the pool's wait has sent a heartbeat")

	require.NoError(t, first.Freeze())
	s.await("both waits to be taken over", func() error { return unless(s.attemptOf(r.id) > 1 && s.attemptOf(pool) > 1, "they are not") })
	first.Kill()
	s.relax(budget)
	r.assertRecovers(pod)
}

func TestAQuietWaitThatNeverReachedItsWorkerIsStartedAgain(t *testing.T) {
	s := newScene(t, setup{})
	pod, budget := s.protectedPod("db")
	r := s.start()
	r.awaitBlocker(api.BlockerBudget, "db-budget")
	require.NoError(t, s.worker.Stop(s.ctx))
	ctx, cancel := context.WithTimeout(s.ctx, testenv.Timeout)
	defer cancel()
	for s.attemptOf(r.id) == 0 || s.attemptOf(contract.PoolID("default")) == 0 { // the recorder's wait may be in the queue too
		_, err := s.Client.WorkflowService().PollActivityTaskQueue(ctx, &service.PollActivityTaskQueueRequest{
			Namespace: s.Name, Identity: "lost", TaskQueue: &taskqueuepb.TaskQueue{Name: api.TaskQueue},
		})
		require.NoError(t, err)
	}

	s.relax(budget)
	require.NoError(t, s.worker.Start(s.ctx))

	r.assertRecovers(pod)
}

func TestAQuietWaitEndsWithItsRecovery(t *testing.T) {
	s := newScene(t, setup{})
	s.protectedPod("db")
	r := s.start()
	r.awaitBlocker(api.BlockerBudget, "db-budget")
	const blocked = `gpu_recovery_blockers{kind="PodDisruptionBudget"} `
	s.awaitMetricLine(blocked + "1")

	r.terminate()

	s.awaitMetricLine(blocked + "0")
}
