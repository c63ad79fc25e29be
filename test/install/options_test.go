package install

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// templates has each kind's pod. An appsv1.Deployment can hold that of any.
func (m manifest) templates(t *testing.T) map[string]corev1.PodTemplateSpec {
	t.Helper()
	pods := map[string]corev1.PodTemplateSpec{}
	for _, kind := range []string{"Deployment", "DaemonSet", "StatefulSet", "Job"} {
		pods[kind] = one[appsv1.Deployment](t, m, kind).Spec.Template
	}
	return pods
}

func TestDigestsLabelsArgumentsAndVolumesReachEveryPod(t *testing.T) {
	t.Parallel()
	digest := "sha256:" + strings.Repeat("ab", 32)
	const extras = `{"extraArgs": ["--extra=a: b"], "extraVolumes": [{"name": "extra", "emptyDir": {}}], "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}]}`
	m := render(t, withValidation, "--set-json=worker="+extras, "--set-json=agent="+extras, "--set-json=temporal.server="+extras,
		"--set=image.digest="+digest+",temporal.server.image.digest="+digest+",commonLabels.team=ml,openshift.enabled=true",
		"--set=metrics.podMonitor.enabled=true,metrics.prometheusRule.enabled=true,metrics.dashboard.enabled=true")

	for _, object := range m {
		assert.Equal(t, "ml", object.GetLabels()["team"], object.GetKind())
		selector, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "selector")
		assert.NotContains(t, string(must(yaml.Marshal(selector))(t)), "team", object.GetKind())
	}
	for kind, pod := range m.templates(t) {
		container := pod.Spec.Containers[0]
		assert.Regexp(t, "^[^:]+@"+digest+"$", container.Image, kind)
		assert.Equal(t, "ml", pod.Labels["team"], kind)
		if kind != "Job" {
			assert.Contains(t, container.Args, "--extra=a: b", kind)
			assert.Contains(t, container.VolumeMounts, corev1.VolumeMount{Name: "extra", MountPath: "/extra"}, kind)
			assert.Equal(t, "extra", pod.Spec.Volumes[len(pod.Spec.Volumes)-1].Name, kind)
		}
	}
}

func TestThePackagedChartHasTheAlertsAndTheDashboard(t *testing.T) {
	t.Parallel()
	text := newInstallation(t).must("helm", "template", chart, "--show-only=templates/monitoring.yaml", "--set=metrics.prometheusRule.enabled=true,metrics.dashboard.enabled=true")
	m := manifest(must(testenv.DecodeManifest(text))(t))
	source := func(name string) string {
		return string(must(os.ReadFile(inRepository(t, "deploy/monitoring/"+name)))(t))
	}

	assert.YAMLEq(t, source("alerts.yaml"), string(must(yaml.Marshal(one[map[string]any](t, m, "PrometheusRule")["spec"]))(t)))
	dashboard := one[corev1.ConfigMap](t, m, "ConfigMap")
	assert.JSONEq(t, source("dashboard.json"), dashboard.Data["gpu-recovery.json"])
	assert.Equal(t, "1", dashboard.Labels["grafana_dashboard"])
}

func TestOnOpenShiftNoIDIsFixedAndOnlyTheAgentHasConstraintsOfItsOwn(t *testing.T) {
	t.Parallel()
	m := render(t, withValidation, "--api-versions=security.openshift.io/v1")
	pods := m.templates(t)

	users := one[map[string]any](t, m, "SecurityContextConstraints")["users"]
	assert.Equal(t, []any{"system:serviceaccount:gpu-recovery:" + pods["DaemonSet"].Spec.ServiceAccountName}, users)
	delete(pods, "DaemonSet")
	for kind, pod := range pods {
		context := pod.Spec.SecurityContext
		require.Equal(t, new(true), context.RunAsNonRoot, kind)
		assert.True(t, context.RunAsUser == nil && context.RunAsGroup == nil && context.FSGroup == nil, kind)
	}
}
