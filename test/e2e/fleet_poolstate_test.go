package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/workflowservice/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

func (s *scene) poolWorkflow(name string) *recovery { return &recovery{s, contract.PoolID(name)} }

// erase has Temporal forget a workflow while no worker is there to see it.
func (r *recovery) erase() {
	r.t.Helper()
	require.NoError(r.t, r.worker.Stop(r.ctx))
	_, err := r.Client.WorkflowService().DeleteWorkflowExecution(r.ctx, &workflowservice.DeleteWorkflowExecutionRequest{
		Namespace: r.Name, WorkflowExecution: &commonpb.WorkflowExecution{WorkflowId: r.id},
	})
	require.NoError(r.t, err)
	r.await("Temporal to forget "+r.id, func() error {
		_, err := r.Client.DescribeWorkflow(r.ctx, r.id, "")
		return unless(err != nil, "it has not")
	})
	require.NoError(r.t, r.worker.Start(r.ctx))
}

func (r *recovery) awaitRunAfter(end func(*recovery)) {
	r.t.Helper()
	before, err := r.Client.DescribeWorkflow(r.ctx, r.id, "")
	require.NoError(r.t, err)
	end(r)
	r.await("a new run of "+r.id, func() error {
		now, err := r.Client.DescribeWorkflow(r.ctx, r.id, "")
		return unless(err == nil && now.WorkflowExecution.RunID != before.WorkflowExecution.RunID, "there is none (%v)", err)
	})
}

// poolOfTeam is a policy with one pool, of one slot, for the nodes that joinTeam has labelled.
func poolOfTeam(name string) string {
	return fmt.Sprintf("pools: [{name: %s, selector: team=a, maxConcurrent: 1}]", name)
}

func (s *scene) joinTeam(nodes ...*corev1.Node) {
	s.t.Helper()
	for _, node := range nodes {
		_, err := s.Cluster.Client.CoreV1().Nodes().Patch(s.ctx, node.Name, types.MergePatchType, []byte(`{"metadata":{"labels":{"team":"a"}}}`), metav1.PatchOptions{})
		require.NoError(s.t, err)
	}
}

func (s *scene) awaitPools(names ...string) {
	s.t.Helper()
	awaitJSON(s, fmt.Sprint("the pools ", names), func(pools []api.PoolStatus) bool {
		return slices.EqualFunc(pools, names, func(pool api.PoolStatus, name string) bool { return pool.Name == name })
	}, "pool", "status")
}

func TestAPoolThatIsLostKeepsItsSlotsAndItsQueue(t *testing.T) {
	for name, lose := range map[string]func(*recovery){
		"terminated": (*recovery).terminate,
		"deleted":    (*recovery).erase,
		"deleted, with only the node's marks left": func(pool *recovery) {
			(&recovery{pool.scene, pool.guardID()}).terminate()
			pool.erase()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{})
			second, third := s.sibling("second"), s.sibling("third")
			_, budget := s.protectedPod("db")
			first := s.start()
			first.awaitTaint()
			queued := second.start()
			queued.awaitBlocker(api.BlockerPool, "slot(s) are taken")

			s.poolWorkflow("default").awaitRunAfter(lose)

			awaitJSON(s, "the queue to be back", func(status api.PoolStatus) bool {
				return slices.Equal(status.Queued, []string{second.node.Name})
			}, "pool", "status", "default")
			late := third.start()
			late.awaitBlocker(api.BlockerPool, "slot(s) are taken")
			assert.False(t, second.taints.everTainted())
			s.relax(budget)
			for _, r := range []*recovery{first, queued, late} {
				r.ends(completed)
			}
		})
	}
}

func TestTerminatingAPoolDoesNotLiftItsPause(t *testing.T) {
	s := newScene(t, setup{})
	s.cliOK("pool", "pause", "default")
	first := s.start()
	first.awaitBlocker(api.BlockerPool, "paused")
	pool := s.poolWorkflow("default")

	pool.awaitRunAfter((*recovery).terminate)

	s.awaitPool(api.PoolPaused)
	s.sibling("second").start().awaitBlocker(api.BlockerPool, "paused")
	assert.False(t, s.taints.everTainted())
	pool.terminate()
	s.cliOK("pool", "resume", "default")
	first.assertRecovers()
}

func TestAPauseThatNoWorkerSawOutlivesATerminate(t *testing.T) {
	s := newScene(t, setup{})
	s.start().ends(completed)
	s.awaitPool(api.PoolIdle)
	require.NoError(t, s.worker.Stop(s.ctx))
	pool := s.poolWorkflow("default")

	pool.signal(api.SignalPause, nil)
	pool.terminate()

	require.NoError(t, s.worker.Start(s.ctx))
	s.start().awaitBlocker(api.BlockerPool, "an operator paused it")
}

func TestAPauseOutlivesItsPoolsName(t *testing.T) {
	for name, tc := range map[string]struct {
		policy, heir, resume string
		pools                []string
	}{
		"renamed, resumed by the old name": {poolOfTeam("new"), "new", "OLD", []string{"new", "default"}},
		"renamed, resumed by the new name": {poolOfTeam("new"), "new", "new", []string{"new", "default"}},
		"removed":                          {"pools: [{name: default}]", "default", "old", []string{"default"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{noWorker: true})
			second, outsider := s.sibling("second"), s.sibling("outsider")
			s.joinTeam(s.node, second.node)
			s.startWorker(poolOfTeam("old"))
			s.cliOK("pool", "pause", "old")
			queued := s.start()
			queued.awaitBlocker(api.BlockerPool, "paused")

			s.file("policy.yaml", tc.policy)

			assert.Equal(t, tc.heir, queued.awaitBlocker(api.BlockerPool, "paused as part of pool old", "pool resume "+tc.heir).Pool)
			late := second.start()
			late.awaitBlocker(api.BlockerPool, "paused as part of pool old")
			outsider.start().ends(completed)
			s.awaitPools(append(tc.pools, "old")...)
			for _, pool := range []string{"old", tc.heir} {
				assert.Equal(t, api.PoolPaused, cliJSON[api.PoolStatus](s, "pool", "status", pool).Reason, pool)
			}
			assert.Contains(t, s.cli("pool", "pause", "old").Output(), "no longer in the policy")
			assert.False(t, s.taints.everTainted() || second.taints.everTainted())

			s.cliOK("pool", "resume", tc.resume)

			queued.ends(completed)
			late.ends(completed)
			s.awaitPools(tc.pools...)
			s.poolWorkflow(tc.heir).assertReplays("the heir")
			queued.assertReplays("the recovery that moved")
		})
	}
}

func TestASlotHeldUnderAPoolsOldNameCounts(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	second := s.sibling("second")
	s.joinTeam(s.node, second.node)
	s.startWorker(poolOfTeam("old"))
	_, budget := s.protectedPod("db")
	first := s.start()
	first.awaitTaint()
	queued := second.start()
	queued.awaitBlocker(api.BlockerPool, "pool status old")

	s.file("policy.yaml", poolOfTeam("new"))

	queued.awaitBlocker(api.BlockerPool, "all its 1 slot(s) are taken", "pool status new")
	assert.Equal(t, []string{s.node.Name}, cliJSON[api.PoolStatus](s, "pool", "status", "new").Recovering)
	s.relax(budget)
	first.ends(completed)
	queued.ends(completed)
	s.awaitPools("new", "default")
}
