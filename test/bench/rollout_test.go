package bench

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const rolloutNodes, gangCount, gangSize = 16, 3, 4

var jobSets = schema.GroupVersionResource{Group: "jobset.x-k8s.io", Version: "v1alpha2", Resource: "jobsets"}

// gangManifest takes a whole node for each pod, and restarts when it loses any.
const gangManifest = `
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {namespace: %[1]s, name: %[2]s}
spec:
  failurePolicy: {maxRestarts: 100}
  replicatedJobs:
  - name: ranks
    replicas: 1
    template:
      spec:
        completionMode: Indexed
        completions: %[3]d
        parallelism: %[3]d
        backoffLimit: 0
        template:
          metadata: {labels: {app: %[2]s}}
          spec:
            restartPolicy: Never
            containers: [{name: main, image: never-pulled, resources: {limits: {nvidia.com/gpu: 8}}}]
`

// rolloutOfGangs counts the restarts that the JobSet controller makes while every node is reset once.
func rolloutOfGangs(t *testing.T) []figure {
	l := newLab(t, testenv.ClusterOptions{Controllers: true, Scheduler: true, Kubelet: true})
	_, err := l.Cluster.StartNeighbour(l.ctx, "jobset")
	require.NoError(t, err)
	l.startWorkerWith(fmt.Sprintf("pools: [{name: default, maxConcurrent: %d, maxUnavailable: %[1]d}]", gangSize))
	nodes := l.addGPUNodes(rolloutNodes)
	for gang := range gangCount {
		objects, err := testenv.DecodeManifest(fmt.Sprintf(gangManifest, l.Name, gangName(gang), gangSize))
		require.NoError(t, err)
		l.awaitThat("the JobSet's webhook", func(ctx context.Context) error {
			_, err := l.Cluster.Dynamic.Resource(jobSets).Namespace(l.Name).Create(ctx, objects[0], metav1.CreateOptions{})
			return err
		})
	}

	ours := l.restartsDuring(func() {
		input := api.Rollout{Selector: testenv.LabelSite + "=" + l.Name, GPUs: []string{fakehost.GPU0}, Method: api.MethodFLR}
		run, err := l.Client.ExecuteWorkflow(l.ctx, client.StartWorkflowOptions{TaskQueue: api.TaskQueue}, api.RolloutWorkflow, input)
		require.NoError(t, err)
		require.NoError(t, run.Get(l.ctx, nil))
	})
	for node, host := range l.hosts {
		require.Len(t, host.Resets(), 1, "the resets of %s", node)
	}
	kubectl := l.kubectl("operator")
	loop := func(atOnce int) string {
		return listOf(l.restartsDuring(func() {
			for batch := range slices.Chunk(nodes, atOnce) {
				require.NoError(t, kubectl(append([]string{"cordon"}, batch...)...)())
				l.inParallel(len(batch), func(i int) error { return kubectl("drain", batch[i], "--ignore-daemonsets")() })
				l.settledRestarts() // a real reset outlasts a gang's restart
				require.NoError(t, kubectl(append([]string{"uncordon"}, batch...)...)())
			}
		}))
	}
	once := slices.Min(ours) == 1 && slices.Max(ours) == 1
	work := "restarts of 3 gangs of 4 on 16 nodes, beside kubectl drain "
	return []figure{
		figure{work: work + "node by node", value: listOf(ours), baseline: loop(1)}.judged("1 each", once),
		{work: "the same, beside four drains at a time", value: listOf(ours), baseline: loop(gangSize)},
	}
}

func gangName(gang int) string { return fmt.Sprint("gang-", gang) }

func listOf(counts []int) string { return strings.Join(text.Map(counts, strconv.Itoa), ", ") }

func (l *lab) awaitThat(what string, check func(context.Context) error) {
	require.NoError(l.t, testenv.Await(l.ctx, what, check))
}

// addGPUNodes adds nodes that offer eight GPUs, each with its agent.
func (l *lab) addGPUNodes(count int) (names []string) {
	for i := range count {
		name := fmt.Sprintf("gpu-%02d", i)
		l.addNode(name)
		_, err := testenv.EditStatus(l.ctx, l.Cluster, testenv.Node(name, nil), func(node *corev1.Node) {
			node.Status.Capacity["nvidia.com/gpu"], node.Status.Allocatable["nvidia.com/gpu"] = resource.MustParse("8"), resource.MustParse("8")
		})
		require.NoError(l.t, err)
		l.startAgent(name)
		names = append(names, name)
	}
	return names
}

func (l *lab) restartsDuring(do func()) []int {
	before := l.settledRestarts()
	do()
	after := l.settledRestarts()
	for gang := range after {
		after[gang] -= before[gang]
	}
	return after
}

// settledRestarts returns each gang's restarts, once all the pods of its latest attempt run.
func (l *lab) settledRestarts() []int {
	restarts := make([]int, gangCount)
	for gang := range restarts {
		l.awaitThat(gangName(gang)+" to run", func(ctx context.Context) error {
			jobSet, err := l.Cluster.Dynamic.Resource(jobSets).Namespace(l.Name).Get(ctx, gangName(gang), metav1.GetOptions{})
			if err != nil {
				return err
			}
			attempt, _, _ := unstructured.NestedInt64(jobSet.Object, "status", "restarts")
			selector := fmt.Sprintf("%s=%s,jobset.sigs.k8s.io/restart-attempt=%d", testenv.LabelApp, gangName(gang), attempt)
			pods, err := l.Cluster.Client.CoreV1().Pods(l.Name).List(ctx, metav1.ListOptions{LabelSelector: selector})
			if err != nil {
				return err
			}
			running := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil || !testenv.IsReady(&pod) })
			if restarts[gang] = int(attempt); len(running) != gangSize {
				return fmt.Errorf("%d pods of attempt %d run", len(running), attempt)
			}
			return nil
		})
	}
	return restarts
}
