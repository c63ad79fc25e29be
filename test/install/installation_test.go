package install

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// installation is one test's Helm release, on nodes of its own.
type installation struct {
	*testenv.Site
	t       *testing.T
	ctx     context.Context
	release string
	// temporal is where the command line finds Temporal.
	temporal string
	// services stands in for the cluster's DNS and proxy.
	services map[string]string
	// hookFailure has what the last hook that failed printed.
	hookFailure error
}

var installations atomic.Int32

func newInstallation(t *testing.T) *installation {
	t.Helper()
	site, err := shared.NewSite(t.Context(), testenv.LogDir(t), fmt.Sprintf("site%d", installations.Add(1)))
	require.NoError(t, err)
	t.Cleanup(site.Close)
	return &installation{Site: site, t: t, ctx: t.Context(), release: "gpu-recovery-" + site.Name, temporal: site.Temporal.Address, services: map[string]string{}}
}

// gatewayAddress stands for the workers' Service, whose name only a cluster's DNS knows.
const gatewayAddress = "127.0.0.1:8443"

// install runs `helm install`, or upgrades. The values come on top of those that confine it to the site.
func (in *installation) install(values string, flags ...string) {
	in.t.Helper()
	require.NoError(in.t, in.tryInstall(values, flags...))
}

func (in *installation) tryInstall(values string, flags ...string) error {
	in.t.Helper()
	confined := fmt.Sprintf(`{managedNodes: %[1]s=%[2]s, worker: {nodeSelector: &site {%[1]s: %[2]s}}, agent: {nodeSelector: *site},
		temporal: {namespace: %[2]s, server: {nodeSelector: *site}}, gateway: {address: "%[3]s"}}`, testenv.LabelSite, in.Name, gatewayAddress)
	return in.helmWithHooks(append([]string{
		"upgrade", "--install", in.release, chart, "--namespace", in.Name,
		"--values", in.file("confined.yaml", confined), "--values", in.file("values.yaml", values),
	}, flags...)...)
}

// helmWithHooks runs Helm, and meanwhile the pods of its hooks.
func (in *installation) helmWithHooks(args ...string) error {
	in.t.Helper()
	in.path("helm") // this can fail the test, which another goroutine must not
	ended := make(chan error, 1)
	go func() {
		_, err := in.run("helm", args...)
		ended <- err
	}()
	for ticks := time.Tick(200 * time.Millisecond); ; {
		select {
		case err := <-ended:
			return err
		case <-ticks:
		}
		hooks := metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=policy-hook", FieldSelector: "status.phase=Running"}
		for _, pod := range must(in.Cluster.Client.CoreV1().Pods(in.Name).List(in.ctx, hooks))(in.t).Items {
			if pod.Annotations[testenv.AnnotationFinishAs] == "" {
				in.complete(pod)
			}
		}
	}
}

// onSharedTemporal is the flag that points the chart at the test environment's Temporal.
func (in *installation) onSharedTemporal() string { return "--set=temporal.address=" + in.temporal }

func (in *installation) file(name, text string) string {
	in.t.Helper()
	path := filepath.Join(in.Dir, name)
	require.NoError(in.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(in.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// run runs gpu-recovery or a tool as the cluster's admin, outside the checkout and with none of the developer's settings.
func (in *installation) run(program string, args ...string) (string, error) {
	in.t.Helper()
	ctx, cancel := context.WithTimeout(in.ctx, testenv.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, in.path(program), args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = in.Dir, &stderr
	cmd.Env = []string{
		"HOME=" + in.Dir, "PATH=" + os.Getenv("PATH"), "KUBECONFIG=" + in.Cluster.AdminKubeconfig,
		"TEMPORAL_ADDRESS=" + in.temporal, "TEMPORAL_NAMESPACE=" + in.Name,
	}
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %v: %w\n%s%s", program, args, err, out, &stderr)
	}
	return string(out), err
}

func (in *installation) must(program string, args ...string) string {
	in.t.Helper()
	out, err := in.run(program, args...)
	require.NoError(in.t, err)
	return out
}

func (in *installation) path(program string) string {
	in.t.Helper()
	if program == "gpu-recovery" {
		return in.Binary
	}
	path, err := testenv.Tool(in.ctx, program)
	require.NoError(in.t, err)
	return path
}

func inRepository(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join(repository, path))
	require.NoError(t, err)
	return path
}

func fromJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func (in *installation) await(what string, check func() error) {
	in.t.Helper()
	require.NoError(in.t, testenv.Await(in.ctx, what, func(context.Context) error { return check() }))
}

// must ends the test on an error: must(testenv.Read(ctx, cluster, pod))(t).
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func (in *installation) addNode(suffix string, change func(*corev1.Node)) *corev1.Node {
	in.t.Helper()
	node := testenv.Node(in.Name+"-"+suffix, in.NodeLabels())
	node.Labels[corev1.LabelOSStable] = "linux"
	if change != nil {
		change(node)
	}
	return must(testenv.Create(in.ctx, in.Cluster, node))(in.t)
}

func (in *installation) newHost(node *corev1.Node) *fakehost.Host {
	in.t.Helper()
	host := must(fakehost.New(filepath.Join(in.Dir, node.Name)))(in.t)
	in.t.Cleanup(func() { require.NoError(in.t, host.Close()) })
	return host
}

func (in *installation) secret(name string, data map[string]string) {
	in.t.Helper()
	must(testenv.Create(in.ctx, in.Cluster, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: in.Name, Name: name}, StringData: data}))(in.t)
}

func (in *installation) create(object string) {
	in.t.Helper()
	// Without the dashes, kubectl would take YAML that starts with a brace for JSON.
	in.must("kubectl", "create", "--filename", in.file("object.yaml", "---\n"+object))
}

// offerVolume stands in for a storage class.
func (in *installation) offerVolume(namespace, claim string) {
	in.t.Helper()
	in.create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s},
		spec: {capacity: {storage: 10Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /never-mounted}, claimRef: {namespace: %[1]s, name: %s}}}`, namespace, claim))
}

// pods waits until that many pods of a component are placed, and returns them in the order of their nodes.
func (in *installation) pods(namespace, component string, count int) (placed []corev1.Pod) {
	in.t.Helper()
	in.await("the pods of the "+component, func() error {
		pods, err := in.Cluster.Client.CoreV1().Pods(namespace).List(in.ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=" + component})
		if err != nil {
			return err
		}
		var waiting []corev1.PodCondition
		placed = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
			waiting = append(waiting, pod.Status.Conditions...)
			return pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil
		})
		if len(placed) != count {
			return fmt.Errorf("%d are placed, not %d: %v", len(placed), count, waiting)
		}
		return nil
	})
	slices.SortFunc(placed, func(a, b corev1.Pod) int { return strings.Compare(a.Spec.NodeName, b.Spec.NodeName) })
	return placed
}
