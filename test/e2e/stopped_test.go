package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

const (
	stoppedFinalizer = "gpu-recovery/client-stopped"
	declaringWatcher = "defaults: {clients: [{selector: app=watcher}]}"
)

// watcher is a client that the product does not know.
func watcher(options ...testenv.PodOption) daemon {
	return daemon{name: "watcher", image: "example.com/watcher", holds: "watch-gpus", options: options}
}

func TestAnUnknownClientIsRefusedBeforeAnyEviction(t *testing.T) {
	s := newScene(t, setup{})
	unknown, job := s.runDaemon(watcher()), s.pod("job")

	r := s.start()

	failure := r.ends(failed)
	for _, word := range []string{unknown.pod.Name, "watch-gpus", "defaults.clients", "{daemonSet: " + s.Name + "/watcher}", "Refused"} {
		assert.Contains(t, failure, word)
	}
	assert.False(t, s.taints.everTainted())
	s.assertLeftAlone(job, unknown.pod)
	plan := cliJSON[api.Plan](s, "plan", s.node.Name, "--gpu", fakehost.GPU0, "--method", "flr")
	assert.Contains(t, fmt.Sprint(plan.Blockers), "refused before any eviction")
	r.assertReplays("unknown-client.json")
}

func TestAnUnknownClientIsRefusedWhileTheWatchOfPodsLags(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	job := s.pod("job")
	lag := s.startWorkerThatLags("pods")
	lag.Lock()
	defer lag.Unlock()
	unknown := s.runDaemon(watcher())

	assert.Contains(t, s.start().ends(failed), "defaults.clients")

	s.assertLeftAlone(job, unknown.pod)
}

func TestADeclaredClientIsKeptAwayAndItsBudgetHolds(t *testing.T) {
	s := newScene(t, setup{policy: declaringWatcher})
	client, job := s.runDaemon(watcher(toleratingAll)), s.pod("job", testenv.StopsAfter(aWhile/6))
	budget := s.enforce(testenv.Budget(s.Name, "watcher-budget", "watcher", 1))
	plan := awaitJSON(s, "the worker to have seen the job", func(plan api.Plan) bool { return len(plan.Evict) > 0 }, "plan", s.node.Name, "--gpu", fakehost.GPU0)
	assert.Equal(t, []string{s.Name + "/watcher"}, plan.Stop)
	assert.Equal(t, []string{s.Name + "/job"}, plan.Evict)

	r := s.start()

	r.awaitBlocker(api.BlockerBudget, "watcher-budget")
	s.assertUntouched(client.pod)
	s.relax(budget)
	r.assertRecovers(job, client.pod)
	s.assertGoneInOrder(job, client.pod)
	s.assertReplaced(client)
	assert.Contains(t, checkNames(r.status()), "client")
	assert.Empty(t, s.podDeletes())
	r.assertReplays("stopped-client.json")
}

// The DaemonSet controller replaces a pod as soon as the kubelet has ended it, finalizer or not.
func TestNoReplacementOfAStoppedClientRunsDuringTheReset(t *testing.T) {
	s := newScene(t, setup{policy: declaringWatcher})
	client := s.runDaemon(watcher(toleratingAll))
	s.host.HangResets()

	r := s.start()

	s.awaitHungReset()
	time.Sleep(aWhile) // for a replacement that must not come
	pods, err := s.Cluster.Client.CoreV1().Pods(s.Name).List(s.ctx, metav1.ListOptions{})
	require.NoError(t, err)
	require.NotEmpty(t, pods.Items)
	assert.Less(t, len(pods.Items), 6, "each replacement was replaced in turn")
	for _, pod := range pods.Items {
		_, stopped := s.Cluster.Kubelet.GoneAt(&pod)
		assert.True(t, stopped, pod.Name)
	}
	s.host.FinishResets()
	r.assertRecovers(client.pod)
	for _, pod := range pods.Items {
		s.awaitRemoved(&pod)
	}
	s.assertReplaced(client)
}

func TestAStoppedClientComesBackOnEveryExit(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*recovery){
		"cancel": func(r *recovery) { r.signal(api.SignalCancel, nil) },
		"guard":  (*recovery).terminate,
		"sweeper": func(r *recovery) {
			require.NoError(r.t, r.Client.TerminateWorkflow(r.ctx, r.guardID(), "", "a test"))
			r.terminate()
		},
		"cleanup": func(r *recovery) {
			r.worker.Kill()
			r.cleanup()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, client := stopClientAndWait(newScene(t, setup{policy: declaringWatcher}))

			stop(r)

			r.assertReplaced(client)
			r.awaitUntaint()
			r.assertLeftAlone()
		})
	}
}

func TestAStoppedClientsFinalizerDoesNotOutliveItsNode(t *testing.T) {
	r, client := stopClientAndWait(newScene(t, setup{policy: declaringWatcher}))
	r.worker.Kill()
	r.terminate()

	remove(r.scene, r.node)
	r.startWorker("")

	r.awaitRemoved(client.pod)
}

// stopClientAndWait returns a recovery that has stopped a client, and waits for a claim.
func stopClientAndWait(s *scene) (*recovery, runningDaemon) {
	s.t.Helper()
	client := s.runDaemon(watcher(toleratingAll))
	device, _ := s.publishGPUs()
	s.claim("session", device)
	r := s.start()
	r.awaitPhase(api.PhaseAwaitingClaims)
	s.awaitGone(client.pod)
	require.Equal(s.t, []string{stoppedFinalizer}, read(s, client.pod).Finalizers)
	return r, client
}

// cleanup looks at once, since the sweeper of another test's worker would remove the finalizers too.
func (s *scene) cleanup() {
	s.t.Helper()
	assert.Contains(s.t, s.cliOK("cleanup", "--force", "--dry-run", s.node.Name), "finalizer")
	s.cliOK("cleanup", "--force", s.node.Name)
	pods, err := s.Cluster.Client.CoreV1().Pods(s.Name).List(s.ctx, metav1.ListOptions{})
	require.NoError(s.t, err)
	for _, pod := range pods.Items {
		assert.Empty(s.t, pod.Finalizers, pod.Name)
	}
}

func TestAClientThatWouldBeReplacedAtOnceIsRefused(t *testing.T) {
	s := newScene(t, setup{policy: declaringWatcher})
	s.publishGPUs()
	client, job := s.runDaemon(watcher(toleratingAll)), s.pod("job")
	edit(s, client.set, func(set *appsv1.DaemonSet) {
		set.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxSurge: new(intstr.FromString("10%")), MaxUnavailable: new(intstr.FromInt32(0))}
	})

	assert.Contains(t, s.start().ends(failed), "Set maxSurge to 0")

	s.assertLeftAlone(job, client.pod)
	assert.Contains(t, s.doctor()["clients"], "watcher cannot be stopped")
}

func TestAWorkerWithTheFirstReleasesRoleRefusesOnlyWhereItNeedsMore(t *testing.T) {
	s := newScene(t, setup{policy: declaringWatcher, rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get", "list", "watch", "patch"}},
		{APIGroups: []string{""}, Resources: []string{"pods/eviction", "events"}, Verbs: []string{"create"}},
		{APIGroups: []string{"", "policy", "resource.k8s.io"}, Resources: []string{"pods", "poddisruptionbudgets", "resourceclaims", "resourceslices"}, Verbs: []string{"list", "watch"}},
	}})
	intolerant := s.runDaemon(watcher())
	s.start().assertRecovers(intolerant.pod)
	s.assertReplaced(intolerant)

	tolerant, job := s.runDaemon(daemon{name: "xpumd", image: "xpumd", holds: "xpumd", options: []testenv.PodOption{toleratingAll}}), s.pod("job")

	assert.Contains(t, s.start().ends(failed), "get daemonsets and patch pods/status")
	s.assertUntouched(job, tolerant.pod)
}

func TestAServiceThatHoldsTheGPUIsWaitedForBeforeAnyEviction(t *testing.T) {
	s := newScene(t, setup{})
	job := s.pod("job")
	s.followPods(job, func(pod *corev1.Pod) func() { return s.startProcesses(daemon{holds: "python"}, pod) })
	service := s.host.AddHolder(fakehost.Holder{Command: "Xorg", GPU: fakehost.GPU0, Service: "gdm.service"})

	r := s.start()

	r.awaitBlocker(api.BlockerProcess, "Xorg")
	r.awaitBlocker(api.BlockerPod, "job", "not evicted yet")
	s.assertUntouched(job)
	s.host.RemoveHolder(service)
	r.assertRecovers(job)
	r.assertReplays("service-first.json")
}

func TestALabelThatTheMIGManagerSetsBackIsPausedAgain(t *testing.T) {
	s := newScene(t, setup{})
	plugin := s.runDaemon(daemon{name: "plugin", image: "plugin", holds: "plugin", label: pluginLabel, options: []testenv.PodOption{toleratingAll}})
	device, _ := s.publishGPUs()
	claim := s.claim("session", device)
	r := s.start()
	r.awaitPhase(api.PhaseAwaitingClaims)
	write := func(value string) { edit(s, s.node, func(n *corev1.Node) { n.Labels[pluginLabel] = value }) }

	write("paused-for-mig-change")
	s.releaseClaim(claim)

	r.awaitBlocker(api.BlockerNode, "MIG change")
	assert.Empty(t, s.host.Resets())
	s.host.HangResets()
	write("true")
	s.awaitHungReset()
	assert.Equal(t, "paused-for-gpu-recovery", read(s, s.node).Labels[pluginLabel])
	s.host.FinishResets()
	r.assertRecovers(plugin.pod)
}
