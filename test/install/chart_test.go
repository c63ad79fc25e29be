package install

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/gpu-recovery/gpu-recovery/internal/node/machine"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

type manifest []*unstructured.Unstructured

func render(t *testing.T, flags ...string) manifest {
	t.Helper()
	return must(testenv.RenderChart(t.Context(), "gpu-recovery", "gpu-recovery", flags...))(t)
}

// one converts the first object of a kind.
func one[T any](t *testing.T, m manifest, kind string) (object T) {
	t.Helper()
	index := slices.IndexFunc(m, func(o *unstructured.Unstructured) bool { return o.GetKind() == kind })
	require.GreaterOrEqual(t, index, 0, "there is no %s", kind)
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(m[index].Object, &object))
	return object
}

func (m manifest) byName() map[string]any {
	objects := map[string]any{}
	for _, object := range m {
		objects[object.GetKind()+" "+object.GetNamespace()+"/"+object.GetName()] = object.Object
	}
	return objects
}

func TestKustomizeRendersWhatTheChartDoes(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	bases := must(filepath.Rel(in.Dir, inRepository(t, "deploy/kustomize")))(t)
	in.file("kustomization.yaml", fmt.Sprintf("resources: [%[1]s/default]\ncomponents: [%[1]s/gateway]", bases))
	for dir, values := range map[string]string{
		inRepository(t, "deploy/kustomize/default"): "gateway.enabled=false",
		in.Dir: "agent.connection=gateway,gateway.secret=gpu-recovery-gateway,gateway.caConfigMap=gpu-recovery-gateway",
	} {
		built := manifest(must(testenv.DecodeManifest(in.must("kubectl", "kustomize", dir)))(t)).byName()

		require.Contains(t, built, "Namespace /gpu-recovery")
		delete(built, "Namespace /gpu-recovery") // Helm makes it by --create-namespace
		assert.Equal(t, render(t, "--set", values).byName(), built, "run `make kustomize`")
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	t.Parallel()
	for value, named := range map[string]string{
		"agent.allowRebot=true":                          "allowRebot",
		"agent.config.service={dcgm}":                    "service",
		"worker.replicas=two":                            "replicas",
		"worker.tolerations[0].kye=a":                    "kye",
		"temporal.address=https://temporal":              "address",
		"temporal.server.retention=1h":                   "retention",
		"temporal.apiKeySecret=key":                      "need temporal.address",
		"image.digest=latest":                            "digest",
		"gateway.caConfigMap=ca":                         "needs gateway.secret",
		"gateway.enabled=false,agent.connection=gateway": "needs gateway.enabled",
	} {
		_, err := testenv.RenderChart(t.Context(), "gpu-recovery", "gpu-recovery", "--set", value)
		assert.ErrorContains(t, err, named)
	}
}

func TestTheSchemaHasEveryKeyOfTheAgentsConfiguration(t *testing.T) {
	type schema struct{ Properties map[string]schema }
	var values schema
	require.NoError(t, yaml.Unmarshal(must(os.ReadFile(inRepository(t, "deploy/helm/gpu-recovery/values.schema.json")))(t), &values))
	for field := range reflect.TypeFor[machine.Config]().Fields() {
		if key := field.Tag.Get("json"); key != "-" {
			assert.Contains(t, values.Properties["agent"].Properties["config"].Properties, key)
		}
	}
}

func TestTheAgentHasNoAPITokenAndMountsLittleForWriting(t *testing.T) {
	t.Parallel()
	pod := one[appsv1.DaemonSet](t, render(t), "DaemonSet").Spec.Template.Spec

	assert.Equal(t, new(false), pod.AutomountServiceAccountToken)
	assert.False(t, pod.HostNetwork || pod.HostIPC)
	assert.NotContains(t, pod.Containers[0].Args, "--allow-reboot")
	var writable []string
	for _, mount := range pod.Containers[0].VolumeMounts {
		volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		if !mount.ReadOnly {
			writable = append(writable, volume.HostPath.Path)
			assert.Equal(t, "/host"+volume.HostPath.Path, mount.MountPath)
		}
	}
	assert.Equal(t, []string{"/sys", "/var/lib/gpu-recovery"}, writable)
}

func TestSelectorsMatchTheIntendedPodsAlone(t *testing.T) {
	t.Parallel()
	m := render(t, "--set", "metrics.podMonitor.enabled=true")
	pods := map[string]labels.Set{
		"worker":   one[appsv1.Deployment](t, m, "Deployment").Spec.Template.Labels,
		"agent":    one[appsv1.DaemonSet](t, m, "DaemonSet").Spec.Template.Labels,
		"temporal": one[appsv1.StatefulSet](t, m, "StatefulSet").Spec.Template.Labels,
		"stranger": {"app.kubernetes.io/component": "worker"},
	}
	selected := func(selector *metav1.LabelSelector) (names []string) {
		for name, set := range pods {
			if must(metav1.LabelSelectorAsSelector(selector))(t).Matches(set) {
				names = append(names, name)
			}
		}
		return names
	}
	type selecting struct {
		Spec struct {
			Selector *metav1.LabelSelector `json:"selector"`
		} `json:"spec"`
	}

	assert.ElementsMatch(t, []string{"worker"}, selected(one[selecting](t, m, "PodDisruptionBudget").Spec.Selector))
	assert.ElementsMatch(t, []string{"worker", "agent"}, selected(one[selecting](t, m, "PodMonitor").Spec.Selector))
	network := one[networkingv1.NetworkPolicy](t, m, "NetworkPolicy").Spec
	assert.ElementsMatch(t, []string{"temporal"}, selected(&network.PodSelector))
	require.Len(t, network.Ingress, 1)
	require.Len(t, network.Ingress[0].From, 1)
	assert.Nil(t, network.Ingress[0].From[0].NamespaceSelector)
	assert.ElementsMatch(t, []string{"worker"}, selected(network.Ingress[0].From[0].PodSelector))
}
