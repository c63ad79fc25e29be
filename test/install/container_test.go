package install

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// container runs a pod's one container as a process: with its own arguments, environment,
// volumes and probes, but with each path in a temporary folder and each port on loopback.
type container struct {
	*installation
	*testenv.Process
	pod  corev1.Pod
	spec corev1.Container
	// mounts and ports map the container's to this machine's.
	mounts, ports map[string]string
}

func (in *installation) newContainer(pod corev1.Pod, host *fakehost.Host) *container {
	in.t.Helper()
	require.Len(in.t, pod.Spec.Containers, 1)
	c := &container{installation: in, pod: pod, spec: pod.Spec.Containers[0], mounts: map[string]string{}, ports: map[string]string{}}
	for _, port := range c.spec.Ports {
		_, c.ports[strconv.Itoa(int(port.ContainerPort))], _ = strings.Cut(must(testenv.FreeAddress(in.ctx))(in.t), ":")
	}
	c.mount(host)
	return c
}

// complete runs a Job's container to its end, and has the kubelet report how that went.
func (in *installation) complete(pod corev1.Pod) {
	in.t.Helper()
	phase := corev1.PodSucceeded
	if _, err := in.run("gpu-recovery", in.newContainer(pod, nil).localArgs(pod.Spec.Containers[0].Args)...); err != nil {
		phase, in.hookFailure = corev1.PodFailed, err
	}
	must(testenv.Edit(in.ctx, in.Cluster, &pod, func(p *corev1.Pod) {
		metav1.SetMetaDataAnnotation(&p.ObjectMeta, testenv.AnnotationFinishAs, string(phase))
	}))(in.t)
}

// start returns once the container's probe passes. Only an agent has a host, and it needs a worker to have started.
func (in *installation) start(pod corev1.Pod, host *fakehost.Host) *container {
	in.t.Helper()
	c := in.newContainer(pod, host)
	program := "gpu-recovery"
	if c.spec.Name == "temporal" {
		program = "temporal"
	}
	args := c.localArgs(c.spec.Args)
	if args[0] == "agent" {
		// The default would be this machine's own devices.
		require.Contains(in.t, args, "--host-root="+host.Root())
	}
	c.Process = must(in.StartProgram(in.ctx, pod.Name, append([]string{in.path(program)}, args...), c.environment(), c.probe))(in.t)
	if args[0] == "worker" {
		c.serve(in.release + "-worker")
		in.services[gatewayAddress] = in.services[in.release+"-worker:8443"]
	}
	return c
}

func (c *container) mount(host *fakehost.Host) {
	for _, mount := range c.spec.VolumeMounts {
		require.Empty(c.t, mount.SubPath, "the kubelet would never update it")
		volume := c.pod.Spec.Volumes[slices.IndexFunc(c.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		dir := filepath.Join(c.pod.Name, volume.Name)
		c.mounts[mount.MountPath] = filepath.Join(c.Dir, dir)
		require.NoError(c.t, os.MkdirAll(filepath.Join(c.Dir, dir), 0o700))
		switch {
		case volume.HostPath != nil:
			c.mounts[mount.MountPath] = filepath.Join(host.Root(), volume.HostPath.Path)
		case volume.ConfigMap != nil:
			c.writeKeys(dir, c.configData(volume.ConfigMap.Name), nil)
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				c.project(dir, source)
			}
		}
	}
}

func (c *container) project(dir string, source corev1.VolumeProjection) {
	switch {
	case source.Secret != nil:
		c.writeKeys(dir, c.secretData(source.Secret.Name), source.Secret.Items)
	case source.ConfigMap != nil:
		c.writeKeys(dir, c.configData(source.ConfigMap.Name), source.ConfigMap.Items)
	default:
		token := source.ServiceAccountToken
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			Audiences: []string{token.Audience}, ExpirationSeconds: token.ExpirationSeconds,
			BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: c.pod.Name, UID: c.pod.UID},
		}}
		accounts := c.Cluster.Client.CoreV1().ServiceAccounts(c.pod.Namespace)
		c.file(filepath.Join(dir, token.Path), must(accounts.CreateToken(c.ctx, c.pod.Spec.ServiceAccountName, request, metav1.CreateOptions{}))(c.t).Status.Token)
	}
}

func (c *container) configData(name string) map[string][]byte {
	data := map[string][]byte{}
	for key, text := range must(c.Cluster.Client.CoreV1().ConfigMaps(c.pod.Namespace).Get(c.ctx, name, metav1.GetOptions{}))(c.t).Data {
		data[key] = []byte(text)
	}
	return data
}

func (c *container) writeKeys(dir string, data map[string][]byte, items []corev1.KeyToPath) {
	for _, item := range items {
		require.Contains(c.t, data, item.Key)
		c.file(filepath.Join(dir, item.Path), string(data[item.Key]))
	}
	if len(items) == 0 {
		for key, text := range data {
			c.file(filepath.Join(dir, key), string(text))
		}
	}
}

func (c *container) secretData(name string) map[string][]byte {
	return must(c.Cluster.Client.CoreV1().Secrets(c.pod.Namespace).Get(c.ctx, name, metav1.GetOptions{}))(c.t).Data
}

func (c *container) environment() []string {
	kubeconfig := filepath.Join(c.Dir, "absent")
	if token := c.pod.Spec.AutomountServiceAccountToken; token == nil || *token {
		kubeconfig = must(c.Cluster.ServiceAccountKubeconfig(c.ctx, c.pod.Namespace, c.pod.Spec.ServiceAccountName))(c.t)
	}
	env := []string{"HOME=" + c.Dir, "KUBECONFIG=" + kubeconfig}
	for _, variable := range c.spec.Env {
		value := c.local(c.value(variable))
		if variable.Name == "TEMPORAL_ADDRESS" {
			require.True(c.t, strings.HasPrefix(value, "127.0.0.1:"), "no Service is called %s", value)
		}
		env = append(env, variable.Name+"="+value)
	}
	return env
}

func (c *container) value(variable corev1.EnvVar) string {
	if variable.ValueFrom == nil {
		return variable.Value
	}
	require.Equal(c.t, "spec.nodeName", variable.ValueFrom.FieldRef.FieldPath)
	return c.pod.Spec.NodeName
}

func (c *container) localArgs(args []string) []string {
	args = slices.Clone(args)
	for i := range args {
		for _, variable := range c.spec.Env {
			args[i] = strings.ReplaceAll(args[i], "$("+variable.Name+")", c.value(variable))
		}
		if flag, value, ok := strings.Cut(args[i], "="); ok {
			args[i] = flag + "=" + c.local(value)
		} else if filepath.IsAbs(args[i]) {
			args[i] = c.local(args[i])
		}
	}
	return args
}

// local translates a path, port or address of the container.
func (c *container) local(value string) string {
	if host, port, err := net.SplitHostPort(value); err == nil && (host == "" || host == "127.0.0.1") && c.ports[port] != "" {
		return "127.0.0.1:" + c.ports[port]
	}
	if value == "0.0.0.0" {
		return "127.0.0.1"
	}
	if !filepath.IsAbs(value) {
		return cmp.Or(c.ports[value], c.services[value], value)
	}
	for dir := value; dir != "/"; dir = filepath.Dir(dir) {
		if mounted, ok := c.mounts[dir]; ok {
			return mounted + strings.TrimPrefix(value, dir)
		}
	}
	require.FailNow(c.t, value+" is in no volume")
	return ""
}

// address is where a named port of the container listens.
func (c *container) address(name string) string {
	index := slices.IndexFunc(c.spec.Ports, func(port corev1.ContainerPort) bool { return port.Name == name })
	require.GreaterOrEqual(c.t, index, 0, "there is no port %q", name)
	return c.local(fmt.Sprintf(":%d", c.spec.Ports[index].ContainerPort))
}

func (c *container) probe(ctx context.Context) (err error) {
	for _, probe := range []*corev1.Probe{c.spec.StartupProbe, c.spec.LivenessProbe, c.spec.ReadinessProbe} {
		switch {
		case probe == nil || err != nil:
		case probe.Exec != nil:
			_, err = c.run(probe.Exec.Command[0], c.localArgs(probe.Exec.Command[1:])...)
		case probe.GRPC != nil:
			err = checkHealth(ctx, c.local(fmt.Sprintf(":%d", probe.GRPC.Port)), *probe.GRPC.Service)
		default:
			_, err = testenv.Get(ctx, "http://"+c.address(probe.HTTPGet.Port.StrVal)+probe.HTTPGet.Path)
		}
	}
	return err
}

// serve makes a Service's ports lead to the container.
func (c *container) serve(name string) {
	service := must(c.Cluster.Client.CoreV1().Services(c.pod.Namespace).Get(c.ctx, name, metav1.GetOptions{}))(c.t)
	require.Subset(c.t, c.pod.Labels, service.Spec.Selector)
	for _, port := range service.Spec.Ports {
		c.services[fmt.Sprintf("%s:%d", name, port.Port)] = c.address(port.TargetPort.StrVal)
	}
}

func checkHealth(ctx context.Context, address, service string) error {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	answer, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{Service: service})
	if err == nil && answer.GetStatus() != health.HealthCheckResponse_SERVING {
		err = fmt.Errorf("%s is %s", service, answer.GetStatus())
	}
	return err
}
