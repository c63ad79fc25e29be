package bed_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/bed"
)

func TestCluster(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := bed.ClusterFor(t, bed.ClusterOptions{Kubelet: true})

	t.Run("the kubelet stops a pod at the end of its grace period", func(t *testing.T) {
		pod := bed.Pod("default", "slow", bed.On("a"), bed.StopsAfter(time.Hour))
		pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
		pod, err := cluster.RunPod(ctx, pod)
		require.NoError(t, err)
		assert.True(t, bed.IsReady(pod))

		deletedAt := time.Now()
		require.NoError(t, bed.Delete(ctx, cluster, pod))
		require.Eventually(t, func() bool {
			_, err := bed.Read(ctx, cluster, pod)
			return apierrors.IsNotFound(err)
		}, bed.Patience, 50*time.Millisecond)
		goneAt, _ := cluster.Kubelet.GoneAt(pod)
		assert.GreaterOrEqual(t, goneAt.Sub(deletedAt), time.Second)
	})

	t.Run("a service account has no rights of its own, and is audited", func(t *testing.T) {
		_, err := bed.Create(ctx, cluster, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "robot"}})
		require.NoError(t, err)
		kubeconfig, err := cluster.ServiceAccountKubeconfig(ctx, "default", "robot")
		require.NoError(t, err)
		config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		require.NoError(t, err)

		_, err = kubernetes.NewForConfigOrDie(config).CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		require.True(t, apierrors.IsForbidden(err), "got %v", err)
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			requests, err := cluster.Requests("system:serviceaccount:default:robot")
			require.NoError(t, err)
			require.Len(t, requests, 1)
			assert.Equal(t, "nodes", requests[0].Object.Resource)
			assert.Equal(t, http.StatusForbidden, requests[0].Response.Code)
		}, bed.Patience, 50*time.Millisecond)
	})

	t.Run("DeviceTaintRule is served", func(t *testing.T) {
		_, err := cluster.Client.ResourceV1alpha3().DeviceTaintRules().List(ctx, metav1.ListOptions{})
		assert.NoError(t, err)
	})

	t.Run("objects and the kubelet outlast a restart of the API server", func(t *testing.T) {
		node, err := bed.Create(ctx, cluster, bed.Node("a", nil))
		require.NoError(t, err)
		require.NoError(t, cluster.APIServer.Restart(ctx))

		again, err := bed.Read(ctx, cluster, node)
		require.NoError(t, err)
		assert.Equal(t, node.UID, again.UID)
		pod, err := cluster.RunPod(ctx, bed.Pod("default", "done", bed.On("a"), bed.FinishedAs(corev1.PodSucceeded)))
		require.NoError(t, err)
		assert.Equal(t, corev1.PodSucceeded, pod.Status.Phase)
	})
}

func TestPersistentTemporalOutlastsARestart(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	temporal := bed.TemporalFor(t, bed.TemporalOptions{Persistent: true})
	c, err := temporal.NewNamespace(ctx, "fresh")
	require.NoError(t, err)
	defer c.Close()
	run, err := c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{TaskQueue: "unpolled"}, "Waiting")
	require.NoError(t, err)

	require.NoError(t, temporal.Server.Restart(ctx))

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		_, err := c.DescribeWorkflow(ctx, run.GetID(), run.GetRunID())
		assert.NoError(t, err)
	}, bed.Patience, 200*time.Millisecond)
}
