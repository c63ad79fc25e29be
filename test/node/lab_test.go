package node

import (
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

const (
	// nodeName is the guest's host name.
	nodeName = "guest"
	// timeout is enough for an emulated guest to boot on a busy machine.
	timeout = 6 * time.Minute

	agentPods = "app.kubernetes.io/component=agent"
)

// lab is a cluster whose one node is the guest, with the product installed.
type lab struct {
	*testenv.Site
	guest      *guest
	worker     *testenv.Daemon
	policyPath string
	began      time.Time
}

func newLab(t *testing.T) *lab {
	ctx, dir, share := t.Context(), testenv.LogDir(t), t.TempDir()
	l := &lab{policyPath: filepath.Join(dir, "policy.yaml"), began: time.Now()}
	require.NoError(t, buildImages(ctx, share, t.TempDir()))
	l.progress(t, "the images are built")

	servers, err := testenv.Start(ctx, dir, testenv.Options{Cluster: testenv.ClusterOptions{Controllers: true, Scheduler: true}})
	require.NoError(t, err)
	t.Cleanup(servers.Close)
	l.Site, err = servers.NewSite(ctx, dir, "gpu-recovery")
	require.NoError(t, err)
	t.Cleanup(l.Close)
	l.progress(t, "the servers run")

	kubeconfig, err := l.Cluster.KubeletKubeconfig(ctx, nodeName, apiServerInGuest)
	require.NoError(t, err)
	require.NoError(t, os.Rename(kubeconfig, filepath.Join(share, "kubeconfig")))
	gateway, err := testenv.FreeAddress(ctx)
	require.NoError(t, err)
	l.guest, err = bootGuest(ctx, l.Site, share, gateway)
	require.NoError(t, err)
	l.install(t, gateway)

	s := &scene{lab: l, t: t, ctx: ctx}
	defer s.explainFailure()
	s.await("the kubelet to register", func() error {
		_, err := testenv.Edit(ctx, l.Cluster, testenv.Node(nodeName, nil), func(node *corev1.Node) { maps.Copy(node.Labels, l.NodeLabels()) })
		return err
	})
	l.progress(t, "the kubelet has registered")
	s.awaitNodeInService()
	info := s.node().Status.NodeInfo
	accelerator, err := l.guest.monitor(ctx, "info kvm")
	require.NoError(t, err)
	l.progress(t, "the node is in service: Linux %s, %s, kubelet %s, %s", info.KernelVersion, info.ContainerRuntimeVersion, info.KubeletVersion, accelerator)
	return l
}

// progress is there because go test gives its times only at the end.
func (l *lab) progress(t *testing.T, format string, args ...any) {
	t.Helper()
	t.Logf("%4.0fs %s", time.Since(l.began).Seconds(), fmt.Sprintf(format, args...))
}

// install starts a worker with its gateway on this machine, and gives the cluster the chart's agent and a device plugin.
func (l *lab) install(t *testing.T, gateway string) {
	objects, err := testenv.RenderChart(t.Context(), l.Name, l.Name, "--show-only=templates/priority.yaml", "--show-only=templates/agent.yaml",
		"--show-only=templates/gateway.yaml", "--set=image.tag="+testenv.Version, "--set=gateway.address="+gatewayInGuest,
		"--set=agent.allowReboot=true", "--set=agent.config.driverless={"+driverlessGPU+"}")
	require.NoError(t, err)
	require.NoError(t, l.Cluster.CreateAll(t.Context(), objects))
	_, err = testenv.Create(t.Context(), l.Cluster, devicePlugin(nvidiaPlugin, nvidiaResource, offeredGPUs))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(l.policyPath, []byte(basePolicy), 0o600))
	secret, err := l.Cluster.Client.CoreV1().Secrets(l.Name).Get(t.Context(), l.Name+"-gateway", metav1.GetOptions{})
	require.NoError(t, err)
	for key, data := range secret.Data {
		require.NoError(t, os.WriteFile(filepath.Join(l.Dir, key), data, 0o600))
	}
	l.worker, err = l.StartWorker(t.Context(), "--policy", l.policyPath, "--gateway-listen", gateway, "--gateway-service-account", l.Name+"/"+l.Name+"-agent",
		"--gateway-cert", filepath.Join(l.Dir, corev1.TLSCertKey), "--gateway-key", filepath.Join(l.Dir, corev1.TLSPrivateKeyKey))
	require.NoError(t, err)
}

// awaitNodeInService waits until the agent and the plugin are ready in the guest's current boot.
func (s *scene) awaitNodeInService() {
	s.t.Helper()
	s.await("the node to be in service", func() error {
		bootID, err := s.guest.shell(s.ctx, "cat /proc/sys/kernel/random/boot_id")
		if err != nil {
			return err
		}
		return unless(s.node().Status.NodeInfo.BootID == bootID, "the kubelet has not reported this boot")
	})
	s.awaitOffered(nvidiaResource, len(offeredGPUs))
	s.awaitReady(s.Name, agentPods)
}

// startOver resets the guest, so that what one failure left behind does not fail the next scenario.
func (l *lab) startOver(t *testing.T) {
	s := &scene{lab: l, t: t, ctx: t.Context()}
	_, _ = l.guest.shell(s.ctx, "sync") // the guest may be past that
	s.monitor("system_reset")
	s.awaitNodeInService()
	s.tidy()
	s.removeWorkloads()
}

func (l *lab) stayUp(t *testing.T) {
	t.Logf("Running until Ctrl-C.\nexport %s KUBECONFIG=%s\nThe product: %s\nA shell in the guest: socat - TCP:%s\nQMP: %s\nThe console: %s",
		strings.Join(l.Env()[:2], " "), l.Cluster.AdminKubeconfig, l.Binary, l.guest.shellAddress, l.guest.monitorAddress, l.guest.consolePath)
	interrupted, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	<-interrupted.Done()
}
