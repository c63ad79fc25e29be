package e2e

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

const draDriver = "gpu.intel.com"

func create[T testenv.Object](s *scene, object T) T {
	s.t.Helper()
	stored, err := testenv.Create(s.ctx, s.Cluster, object)
	require.NoError(s.t, err)
	return stored
}

func read[T testenv.Object](s *scene, object T) T {
	s.t.Helper()
	stored, err := testenv.Read(s.ctx, s.Cluster, object)
	require.NoError(s.t, err)
	return stored
}

func edit[T testenv.Object](s *scene, object T, change func(T)) T {
	s.t.Helper()
	stored, err := testenv.Edit(s.ctx, s.Cluster, object, change)
	require.NoError(s.t, err)
	return stored
}

func remove[T testenv.Object](s *scene, object T) {
	s.t.Helper()
	require.NoError(s.t, testenv.Delete(s.ctx, s.Cluster, object))
}

// pod runs a pod on the scene's node.
func (s *scene) pod(name string, options ...testenv.PodOption) *corev1.Pod {
	s.t.Helper()
	pod, err := s.Cluster.RunPod(s.ctx, testenv.Pod(s.Name, name, append([]testenv.PodOption{testenv.On(s.node.Name)}, options...)...))
	require.NoError(s.t, err)
	return pod
}

func inNamespace(name string) testenv.PodOption { return func(p *corev1.Pod) { p.Namespace = name } }

// podsOf waits for a workload's pods to run.
func (s *scene) podsOf(app string, count int) []*corev1.Pod {
	s.t.Helper()
	pods, err := s.Cluster.AwaitPods(s.ctx, s.Name, app, count)
	require.NoError(s.t, err)
	return pods
}

// onSiteNodes leaves a workload's pods to the scheduler.
func (s *scene) onSiteNodes() testenv.PodOption { return testenv.Selecting(s.NodeLabels()) }

func (s *scene) enforce(budget *policyv1.PodDisruptionBudget) *policyv1.PodDisruptionBudget {
	s.t.Helper()
	budget, err := s.Cluster.EnforceBudget(s.ctx, budget)
	require.NoError(s.t, err)
	return budget
}

// protectedPod runs a pod whose budget, NAME-budget, allows no eviction.
func (s *scene) protectedPod(name string, options ...testenv.PodOption) (*corev1.Pod, *policyv1.PodDisruptionBudget) {
	s.t.Helper()
	return s.pod(name, options...), s.enforce(testenv.Budget(s.Name, name+"-budget", name, 1))
}

func (s *scene) relax(budget *policyv1.PodDisruptionBudget) {
	s.t.Helper()
	require.NoError(s.t, s.Cluster.RelaxBudget(s.ctx, budget))
}

// stopPod ends a pod that the kubelet was told never to stop.
func (s *scene) stopPod(pod *corev1.Pod) {
	s.t.Helper()
	require.NoError(s.t, s.Cluster.Kubelet.StopPod(s.ctx, pod))
}

func (s *scene) awaitTerminating(pod *corev1.Pod) {
	s.t.Helper()
	s.await(pod.Name+" to terminate", func() error { return unless(read(s, pod).DeletionTimestamp != nil, "it runs") })
}

func (s *scene) awaitGone(pod *corev1.Pod) {
	s.t.Helper()
	s.await(pod.Name+" to go", func() error {
		_, gone := s.Cluster.Kubelet.GoneAt(pod)
		return unless(gone, "it is still there")
	})
}

func (s *scene) assertUntouched(pods ...*corev1.Pod) {
	s.t.Helper()
	for _, pod := range pods {
		now, err := testenv.Read(s.ctx, s.Cluster, pod)
		if assert.NoError(s.t, err) {
			assert.Equal(s.t, pod.UID, now.UID, "%s was replaced", pod.Name)
			assert.Nil(s.t, now.DeletionTimestamp, "%s is terminating", pod.Name)
		}
	}
}

// publishGPUs offers the host's GPUs through DRA, and returns their devices.
func (s *scene) publishGPUs() (first, second testenv.Device) {
	s.t.Helper()
	create(s, testenv.Slice(draDriver, s.node.Name, s.host.GPUs()...))
	return testenv.SliceDevice(draDriver, s.node.Name, 0), testenv.SliceDevice(draDriver, s.node.Name, 1)
}

// claim reserves a device for pods or, with none, until it is released.
func (s *scene) claim(name string, device testenv.Device, pods ...*corev1.Pod) *resourcev1.ResourceClaim {
	s.t.Helper()
	claim := create(s, testenv.Claim(s.Name, name, device.Driver))
	require.NoError(s.t, s.Cluster.Reserve(s.ctx, claim, device, pods...))
	return claim
}

func (s *scene) releaseClaim(claim *resourcev1.ResourceClaim) {
	s.t.Helper()
	require.NoError(s.t, s.Cluster.Release(s.ctx, claim))
}

// requests are the worker's calls to the API server that pass the test. They leave out
// what its sweeper does about other tests' finalizers and notices, which it looks for on every node.
func (s *scene) requests(test func(testenv.Request) bool) []testenv.Request {
	s.t.Helper()
	all, err := s.Cluster.Requests(s.User)
	require.NoError(s.t, err)
	return slices.DeleteFunc(all, func(r testenv.Request) bool { return s.sweepsElsewhere(r) || !test(r) })
}

func (s *scene) sweepsElsewhere(r testenv.Request) bool {
	isAnothers := func(name string) bool { return name != "" && !strings.HasPrefix(name+"-", s.Name+"-") }
	switch r.Object.Resource {
	case "nodes":
		return r.Verb == "get" && isAnothers(r.Object.Name)
	case "pods":
		return (r.Verb == "list" || r.Object.Subresource == "status") && isAnothers(r.Object.Namespace)
	}
	return false
}

// evictions are the worker's calls to evict a pod of that name, or any pod for "".
func (s *scene) evictions(pod string) []testenv.Request {
	s.t.Helper()
	return s.requests(func(r testenv.Request) bool {
		return r.Object.Subresource == "eviction" && (pod == "" || r.Object.Name == pod)
	})
}

func (s *scene) podDeletes() []testenv.Request {
	s.t.Helper()
	return s.requests(func(r testenv.Request) bool { return r.Object.Resource == "pods" && r.Verb == "delete" })
}

func (s *scene) events(reason string) []string {
	s.t.Helper()
	messages, err := s.Cluster.NodeEvents(s.ctx, s.node.Name, reason)
	require.NoError(s.t, err)
	return messages
}

func (s *scene) awaitEvents(reason string, count int) (messages []string) {
	s.t.Helper()
	s.await(reason+" events", func() error {
		messages = s.events(reason)
		return unless(len(messages) >= count, "there are %q", messages)
	})
	return messages
}
