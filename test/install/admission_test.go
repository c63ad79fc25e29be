package install

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func TestAMirrorPodIsRefusedInTheReleasesNamespaceAlone(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	node := in.addNode("a", nil)
	in.install("policyHook: {enabled: false}", in.onSharedTemporal())
	create := func(namespace string, annotations map[string]string) error {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "static", Annotations: annotations},
			Spec:       corev1.PodSpec{NodeName: node.Name, Containers: []corev1.Container{{Name: "c", Image: "any"}}},
		}
		_, err := in.Cluster.Client.CoreV1().Pods(namespace).Create(in.ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	mirror := map[string]string{corev1.MirrorPodAnnotationKey: ""}

	in.await("the refusal", func() error {
		if err := create(in.Name, mirror); !apierrors.IsForbidden(err) {
			return fmt.Errorf("the answer is %w", err)
		}
		return nil
	})
	require.ErrorContains(t, create(in.Name, mirror), "takes no mirror pod")
	assert.NoError(t, create(metav1.NamespaceSystem, mirror))
	assert.NoError(t, create(in.Name, map[string]string{"any": "other"}))
	assert.NoError(t, create(in.Name, nil))
}

func TestWhereTheChartHasAnAdmissionPolicy(t *testing.T) {
	t.Parallel()
	names := func(namespace string, flags ...string) (found []string) {
		for _, object := range must(testenv.RenderChart(t.Context(), "gpu-recovery", namespace, flags...))(t) {
			if object.GroupVersionKind().Group == "admissionregistration.k8s.io" {
				found = append(found, object.GetName())
			}
		}
		return slices.Compact(found)
	}

	assert.Equal(t, []string{"gpu-recovery.gpus.mirror-pods"}, names("gpus"))
	assert.Empty(t, names(metav1.NamespaceSystem))
	assert.Empty(t, names("gpus", "--set=denyMirrorPods=false"))
	assert.Empty(t, names("gpus", "--api-versions=apps/v1/Deployment"), "a cluster that lists its kinds, and not this one")
}
