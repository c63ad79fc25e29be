package install

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func TestANewInstallsAgentGetsNoSecretAndTrustsTheGateway(t *testing.T) {
	t.Parallel()
	m := render(t, "--set=temporal.address=temporal:7233,temporal.apiKeySecret=key,temporal.tls.clientSecret=client")
	agent := one[appsv1.DaemonSet](t, m, "DaemonSet").Spec.Template.Spec
	const host = "gpu-recovery-worker.gpu-recovery.svc"

	assert.NotRegexp(t, "(?i)temporal|secret", string(must(yaml.Marshal(agent))(t)))
	assert.Contains(t, agent.Containers[0].Args, "--gateway="+host+":8443")
	for _, object := range m {
		assert.NotContains(t, fmt.Sprint(object.Object["subjects"]), agent.ServiceAccountName)
	}
	secret, roots := one[corev1.Secret](t, m, "Secret").Data, x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(secret["ca.crt"]))
	_, err := must(tls.X509KeyPair(secret["tls.crt"], secret["tls.key"]))(t).Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots})
	assert.NoError(t, err)
}

// chartBeforeTheGateway has the values and the agent of the release that had none, as far as an upgrade can tell.
func (in *installation) chartBeforeTheGateway() (dir string) {
	in.t.Helper()
	in.file("old/values.yaml", string(must(os.ReadFile("testdata/values-before-the-gateway.yaml"))(in.t)))
	in.file("old/templates/agent.yaml", `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ .Release.Name }}-agent}
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: gpu-recovery, app.kubernetes.io/instance: {{ .Release.Name }}, app.kubernetes.io/component: agent}
  template:
    metadata: {labels: *labels}
    spec: {nodeSelector: {{ toJson .Values.agent.nodeSelector }}, containers: [{name: agent, image: old}]}`)
	return filepath.Dir(in.file("old/Chart.yaml", "{apiVersion: v2, name: gpu-recovery, version: 0.0.1}"))
}

func (in *installation) admittedToTemporal(pod corev1.Pod) bool {
	in.t.Helper()
	network := must(in.Cluster.Client.NetworkingV1().NetworkPolicies(in.Name).Get(in.ctx, in.release+"-temporal", metav1.GetOptions{}))(in.t)
	for _, peer := range network.Spec.Ingress[0].From {
		if must(metav1.LabelSelectorAsSelector(peer.PodSelector))(in.t).Matches(labels.Set(pod.Labels)) {
			return true
		}
	}
	return false
}

func TestAnUpgradeStaysDirectAndThenSwitchesAgentByAgent(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	in.addNode("a", nil)
	in.addNode("b", nil)
	upgrade := func(flags ...string) (args []string) {
		in.must("helm", append([]string{"upgrade", in.release, chart, "--namespace", in.Name, "--reuse-values"}, flags...)...)
		return must(in.Cluster.Client.AppsV1().DaemonSets(in.Name).Get(in.ctx, in.release+"-agent", metav1.GetOptions{}))(t).Spec.Template.Spec.Containers[0].Args
	}
	certificate := func() []byte {
		return must(in.Cluster.Client.CoreV1().Secrets(in.Name).Get(in.ctx, in.release+"-gateway", metav1.GetOptions{}))(t).Data["tls.crt"]
	}
	onSite := fmt.Sprintf(`{nodeSelector: {%s: %s}}`, testenv.LabelSite, in.Name)
	in.must("helm", "install", in.release, in.chartBeforeTheGateway(), "--namespace", in.Name,
		"--values", in.file("confined.yaml", fmt.Sprintf("{agent: %[1]s, worker: %[1]s, temporal: {server: %[1]s}}", onSite)))
	old := in.pods(in.Name, "agent", 2)
	const viaGateway = "--token-file=/etc/gpu-recovery/gateway/token"

	assert.NotContains(t, upgrade("--set=agent.updateStrategy=OnDelete"), viaGateway)
	assert.Contains(t, in.pods(in.Name, "worker", 2)[0].Spec.Containers[0].Args, "--gateway-listen=:8443")
	first := certificate()

	assert.Contains(t, upgrade("--set=agent.connection=gateway"), viaGateway)
	in.must("kubectl", "delete", "pod", "--namespace", in.Name, old[0].Name)
	agents := in.pods(in.Name, "agent", 2)
	assert.True(t, slices.Contains(agents[0].Spec.Containers[0].Args, viaGateway) && !in.admittedToTemporal(agents[0]), "the new pod has only the gateway")
	assert.True(t, agents[1].UID == old[1].UID && in.admittedToTemporal(agents[1]), "the old pod still reaches Temporal")

	assert.Contains(t, upgrade("--set=agent.connection=auto"), viaGateway)
	assert.True(t, in.admittedToTemporal(agents[1]))
	assert.Equal(t, first, certificate())
}
