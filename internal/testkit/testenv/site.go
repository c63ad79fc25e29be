package testenv

import (
	"context"
	"maps"
	"os"
	"sync"

	"go.temporal.io/sdk/client"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LabelSite is on every node of a site, whose workers manage no others. Without
// it a worker's sweeper would take other sites' taints for leftovers.
const LabelSite = "testenv.gpu-recovery/site"

// Site is one installation of the product on a shared Servers.
type Site struct {
	*Servers
	// Name is that of its Kubernetes namespace and its Temporal namespace.
	Name string
	// Dir holds the logs of its processes.
	Dir string
	// Client is for its Temporal namespace.
	Client client.Client
	// Kubeconfig is what its workers use, and User is who that makes them: the chart's service account.
	Kubeconfig, User string
	// Settings are further variables, each as NAME=VALUE, for the programs that start from now on.
	Settings []string

	mu        sync.Mutex
	processes []*Process
}

// NewSite makes the namespaces of a site. The name must be a DNS label that the test environment has not seen.
func (b *Servers) NewSite(ctx context.Context, dir, name string) (_ *Site, err error) {
	s := &Site{Servers: b, Name: name, Dir: dir}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	labels := map[string]string{resourcev1.DRAAdminNamespaceLabelKey: "true"}
	if _, err := Create(ctx, b.Cluster, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}); err != nil {
		return nil, err
	}
	account, err := b.Cluster.installWorkerAccess(ctx, name)
	if err != nil {
		return nil, err
	}
	s.User = serviceAccountUser(name, account)
	if s.Kubeconfig, err = b.Cluster.ServiceAccountKubeconfig(ctx, name, account); err != nil {
		return nil, err
	}
	if s.Client, err = b.Temporal.NewNamespace(ctx, name); err != nil {
		return nil, err
	}
	return s, nil
}

// ReplaceRules gives the workers that start from now on these rules in place of the chart's.
func (s *Site) ReplaceRules(ctx context.Context, rules []rbacv1.PolicyRule) (err error) {
	s.User = s.Name
	if s.Kubeconfig, err = s.Cluster.UserKubeconfig(s.User); err != nil {
		return err
	}
	return s.Cluster.Grant(ctx, s.User, rules[0], rules[1:]...)
}

// Close kills the site's processes. Its objects and workflows stay.
func (s *Site) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, process := range s.processes {
		process.Kill()
	}
	s.Client.Close()
}

// NodeLabels select the site's nodes.
func (s *Site) NodeLabels() map[string]string { return map[string]string{LabelSite: s.Name} }

// AddNode creates a node that the site's workers manage. Its name must be unique in the cluster.
func (s *Site) AddNode(ctx context.Context, name string, labels map[string]string) (*corev1.Node, error) {
	node := Node(name, labels)
	maps.Copy(node.Labels, s.NodeLabels())
	return Create(ctx, s.Cluster, node)
}
