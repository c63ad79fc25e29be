package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

const (
	pluginLabel = "nvidia.com/gpu.deploy.device-plugin"
	dcgmLabel   = "nvidia.com/gpu.deploy.dcgm"
	draLabel    = "nvidia.com/gpu.deploy.dra-driver"
	ownLabel    = "example.com/exporter"
	pausingOwn  = "defaults: {pauseLabels: [" + ownLabel + "]}"
)

func (s *scene) label(key, value string) {
	s.t.Helper()
	s.node = edit(s, s.node, func(n *corev1.Node) { n.Labels[key] = value })
}

// client runs a DaemonSet that a node label places, as the GPU Operator's are.
func (s *scene) client(name, key, value string, options ...testenv.PodOption) *corev1.Pod {
	s.t.Helper()
	s.label(key, value)
	selector := s.NodeLabels()
	selector[key] = value
	create(s, testenv.DaemonSet(s.Name, name, append(options, testenv.Selecting(selector))...))
	return s.podsOf(name, 1)[0]
}

// startPendingPod starts the pod of an app that the kubelet was told never to start.
func (s *scene) startPendingPod(app string) {
	s.t.Helper()
	s.await("a pending pod of "+app, func() error {
		pods, err := s.Cluster.Client.CoreV1().Pods(s.Name).List(s.ctx, metav1.ListOptions{LabelSelector: "app=" + app, FieldSelector: "status.phase=Pending"})
		require.NoError(s.t, err)
		for i := range pods.Items {
			edit(s, &pods.Items[i], func(pod *corev1.Pod) { delete(pod.Annotations, testenv.AnnotationStartAfter) })
		}
		return unless(len(pods.Items) > 0, "there is none")
	})
}

func TestClientsArePausedWithTheDRADriverLast(t *testing.T) {
	s := newScene(t, setup{policy: pausingOwn})
	tolerant := testenv.Tolerating(api.TaintInProgress)
	plugin := s.client("plugin", pluginLabel, "true", tolerant, testenv.StopsAfter(aWhile/3))
	exporter, driver := s.client("exporter", ownLabel, "v2", tolerant), s.client("dra", draLabel, "true", tolerant)
	edit(s, &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: "dra"}}, func(set *appsv1.DaemonSet) {
		set.Spec.UpdateStrategy = appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType}
		metav1.SetMetaDataAnnotation(&set.Spec.Template.ObjectMeta, testenv.AnnotationStartAfter, "never")
	})
	s.label(dcgmLabel, "false")
	device, _ := s.publishGPUs()
	claim := s.claim("held", device)

	r := s.start()

	r.awaitBlocker(api.BlockerClaim, "held")
	s.awaitGone(plugin)
	s.assertUntouched(driver)
	s.releaseClaim(claim)
	r.awaitBlocker(api.BlockerNode, s.Name+"/dra")
	assert.Empty(t, s.taints.untaints(), "clients that tolerate the taint come back under it")
	s.startPendingPod("dra")
	r.assertRecovers(plugin, exporter, driver)
	assert.Empty(t, s.evictions(""))
}

func TestAClientThatDoesNotTolerateTheTaintIsCheckedAfterIt(t *testing.T) {
	s := newScene(t, setup{})
	plugin := s.client("plugin", pluginLabel, "true")

	r := s.start()

	r.assertRecovers(plugin)
	assert.Contains(t, checkNames(r.status()), "client")
}

func TestPausedLabelsComeBackOnEveryExit(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*recovery){
		"cancel": func(r *recovery) { r.signal(api.SignalCancel, nil) },
		"guard":  (*recovery).terminate,
		"sweeper": func(r *recovery) {
			require.NoError(r.t, r.Client.TerminateWorkflow(r.ctx, r.guardID(), "", "a test"))
			r.terminate()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{policy: pausingOwn})
			s.label(ownLabel, "v2")
			plugin := s.client("plugin", pluginLabel, "true", testenv.StopsAfter(testenv.Never))
			r := s.start()
			r.awaitBlocker(api.BlockerPod, plugin.Name)
			require.NotEqual(t, "v2", read(s, s.node).Labels[ownLabel])

			stop(r)

			s.awaitUntaint()
			s.assertLeftAlone()
		})
	}
}

func TestADriverUpgradeIsWaitedFor(t *testing.T) {
	s := newScene(t, setup{})
	s.label(pluginLabel, "paused-for-driver-upgrade")
	pod := s.pod("work")

	r := s.start()

	r.awaitBlocker(api.BlockerNode, "driver upgrade")
	assert.False(t, s.taints.everTainted(), "the taint would keep the upgrade's pods off the node")
	s.assertUntouched(pod)
	s.label(pluginLabel, "true")
	r.assertRecovers(pod)
}

func TestAValidationJobNeedsClientsThatTolerateTheTaint(t *testing.T) {
	s := newScene(t, setup{policy: "defaults: {validation: {image: example.com/burn}}"})
	s.publishGPUs()
	plugin := s.client("plugin", pluginLabel, "true")

	assert.Contains(t, s.start().ends(failed), "tolerate")

	s.assertLeftAlone(plugin)
	assert.Contains(t, s.doctor()["clients"], s.node.Name)
}
