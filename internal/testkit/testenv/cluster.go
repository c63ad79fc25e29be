package testenv

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ClusterOptions add to the smallest cluster: etcd and an API server that serves DRA.
type ClusterOptions struct {
	// Controllers runs the controller manager, which keeps budgets' statuses and workloads' pods.
	Controllers bool
	Scheduler   bool
	// Kubelet runs the stand-in kubelet for every node.
	Kubelet bool
	// NoDRA leaves resource.k8s.io unserved.
	NoDRA bool
}

// Cluster is a real Kubernetes control plane.
type Cluster struct {
	// Client, Dynamic, Config and AdminKubeconfig may do anything, and are not audited.
	Client          kubernetes.Interface
	Dynamic         dynamic.Interface
	Config          *rest.Config
	AdminKubeconfig string

	// APIServer may be killed and started again; it keeps its address and its data.
	APIServer *Process
	// Kubelet is nil unless the options ask for it.
	Kubelet *Kubelet

	dir       string
	options   ClusterOptions
	port      string
	authority *authority
	processes []*Process
}

// StartCluster starts a control plane that keeps its files and logs in dir.
func StartCluster(ctx context.Context, dir string, options ClusterOptions) (*Cluster, error) {
	c := &Cluster{dir: dir, options: options}
	if err := c.start(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close ends every process. The logs stay.
func (c *Cluster) Close() {
	if c.Kubelet != nil {
		c.Kubelet.stop()
	}
	for _, process := range slices.Backward(c.processes) {
		process.Kill()
	}
	_ = os.RemoveAll(c.path("etcd"))
}

func (c *Cluster) start(ctx context.Context) (err error) {
	var etcdPort, peerPort string
	if err := reservePorts(ctx, &c.port, &etcdPort, &peerPort); err != nil {
		return err
	}
	if err := c.writeFiles(); err != nil {
		return err
	}
	if err := c.connect(); err != nil {
		return err
	}
	etcdURL := "http://" + local(etcdPort)
	if err := c.startEtcd(ctx, etcdURL, "http://"+local(peerPort)); err != nil {
		return err
	}
	if err := c.startAPIServer(ctx, etcdURL); err != nil {
		return err
	}
	if err := c.startControllers(ctx); err != nil {
		return err
	}
	if c.options.Kubelet {
		c.Kubelet, err = startKubelet(ctx, c.Client)
	}
	return err
}

func (c *Cluster) writeFiles() (err error) {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	if c.authority, err = newAuthority(c.dir); err != nil {
		return err
	}
	return os.WriteFile(c.path("audit-policy.yaml"), []byte(auditPolicy), 0o600)
}

func (c *Cluster) connect() (err error) {
	if c.AdminKubeconfig, err = c.UserKubeconfig(adminUser, "system:masters"); err != nil {
		return err
	}
	if c.Config, err = clientcmd.BuildConfigFromFlags("", c.AdminKubeconfig); err != nil {
		return err
	}
	c.Config.QPS, c.Config.WarningHandler = -1, rest.NoWarnings{}
	if c.Dynamic, err = dynamic.NewForConfig(c.Config); err != nil {
		return err
	}
	c.Client, err = kubernetes.NewForConfig(c.Config)
	return err
}

func (c *Cluster) startEtcd(ctx context.Context, url, peerURL string) error {
	_, err := c.run(ctx, "etcd", answers(url+"/health"),
		"--data-dir="+c.path("etcd"), "--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=100",
		"--listen-client-urls="+url, "--advertise-client-urls="+url,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	return err
}

func (c *Cluster) startAPIServer(ctx context.Context, etcdURL string) (err error) {
	args := []string{
		"--etcd-servers=" + etcdURL, "--etcd-readycheck-timeout=30s", // a busy machine must not look like an outage
		"--bind-address=" + loopback, "--advertise-address=" + loopback, "--secure-port=" + c.port,
		"--endpoint-reconciler-type=none", // it would refuse a loopback address
		"--tls-cert-file=" + c.path(servingCertFile), "--tls-private-key-file=" + c.path(servingKeyFile),
		"--client-ca-file=" + c.path(authorityCertFile), "--authorization-mode=RBAC",
		"--service-account-issuer=gpu-recovery-testenv",
		"--service-account-key-file=" + c.path(tokenKeyFile), "--service-account-signing-key-file=" + c.path(tokenKeyFile),
		"--service-cluster-ip-range=10.96.0.0/24", "--allow-privileged",
		// Nothing here would lift a new node's not-ready taint, and pods need no token.
		"--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
		"--audit-policy-file=" + c.path("audit-policy.yaml"), "--audit-log-path=" + c.path(auditLogFile), "--audit-log-maxsize=0",
	}
	if c.options.NoDRA {
		args = append(args, "--runtime-config=resource.k8s.io/v1=false")
	} else {
		args = append(args, deviceTaintsGate, "--runtime-config=resource.k8s.io/v1alpha3=true")
	}
	c.APIServer, err = c.run(ctx, "kube-apiserver", c.apiServerReady, args...)
	return err
}

const deviceTaintsGate = "--feature-gates=DRADeviceTaints=true"

func (c *Cluster) startControllers(ctx context.Context) error {
	gate := deviceTaintsGate
	if c.options.NoDRA {
		gate = "--feature-gates=DynamicResourceAllocation=false"
	}
	shared := []string{
		"--kubeconfig=" + c.AdminKubeconfig, "--secure-port=0", "--leader-elect=false",
		"--kube-api-qps=1000", "--kube-api-burst=2000", gate,
	}
	if c.options.Scheduler {
		// Nobody needs to wait for it: pods stay pending until it is up.
		if _, err := c.run(ctx, "kube-scheduler", func(context.Context) error { return nil }, shared...); err != nil {
			return err
		}
	}
	if !c.options.Controllers {
		return nil
	}
	// The nodes send no heartbeats, so the lifecycle controller would declare them dead.
	_, err := c.run(ctx, "kube-controller-manager", c.controllersReady, append(shared, "--controllers=*,-node-lifecycle-controller")...)
	return err
}

func (c *Cluster) run(ctx context.Context, tool string, ready func(context.Context) error, args ...string) (*Process, error) {
	path, err := Tool(ctx, tool)
	if err != nil {
		return nil, err
	}
	process := newProcess(c.dir, tool, append([]string{path}, args...), nil, ready)
	c.processes = append(c.processes, process)
	return process, process.Start(ctx)
}

func (c *Cluster) apiServerReady(ctx context.Context) error {
	if err := c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); err != nil {
		return err
	}
	_, err := c.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
	return err
}

// The default service account is among the first things that the controllers make.
func (c *Cluster) controllersReady(ctx context.Context) error {
	if _, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{}); err != nil {
		return fmt.Errorf("no controller has acted yet: %w", err)
	}
	return nil
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }
