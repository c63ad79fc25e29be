package install

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/dra"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

const draDriver = "gpu.intel.com"

// behaviours has, for each grant of the chart, something that the worker cannot do without it.
var behaviours = map[string]func(*subject) error{
	"get nodes":            (*subject).taint,
	"patch nodes":          (*subject).taint,
	"create pods/eviction": func(s *subject) error { return s.kube.View(s.node.Name).Evict(s.ctx, s.addPod(), 0) },
	"delete pods":          func(s *subject) error { return s.kube.View(s.node.Name).Delete(s.ctx, s.addPod(), 0) },
	"patch pods/status":    (*subject).checkClient,
	"get daemonsets":       (*subject).checkClient,

	"list nodes":                (*subject).fillCache,
	"list pods":                 (*subject).fillCache,
	"list poddisruptionbudgets": (*subject).fillCache,
	"list resourceclaims":       (*subject).fillCache,
	"list resourceslices":       (*subject).fillCache,

	"watch nodes": func(s *subject) error {
		return s.notice("nodes", func() { must(testenv.Edit(s.ctx, s.Cluster, s.node, tainted("changed")))(s.t) },
			func(now drain.Snapshot) bool { return len(now.Node.Spec.Taints) > 0 })
	},
	"watch pods": func(s *subject) error {
		return s.notice("pods", func() { s.addPod() }, func(now drain.Snapshot) bool { return len(now.Pods) > 0 })
	},
	"watch poddisruptionbudgets": func(s *subject) error {
		s.addPod()
		before := len(must(s.Cluster.Client.PolicyV1().PodDisruptionBudgets(s.Name).List(s.ctx, metav1.ListOptions{}))(s.t).Items)
		return s.notice("poddisruptionbudgets", func() { must(testenv.Create(s.ctx, s.Cluster, testenv.Budget(s.Name, s.node.Name, "none", 1)))(s.t) },
			func(now drain.Snapshot) bool { return len(now.Budgets) > before })
	},
	"watch resourceclaims": func(s *subject) error {
		claim := must(testenv.Create(s.ctx, s.Cluster, testenv.Claim(s.Name, s.node.Name, draDriver)))(s.t)
		return s.notice("resourceclaims", func() {
			require.NoError(s.t, s.Cluster.Reserve(s.ctx, claim, testenv.SliceDevice(draDriver, s.node.Name, 0)))
		},
			func(now drain.Snapshot) bool { return len(now.Claims) > 0 })
	},
	"watch resourceslices": func(s *subject) error {
		return s.notice("resourceslices", func() { must(testenv.Create(s.ctx, s.Cluster, testenv.Slice(draDriver, s.node.Name)))(s.t) },
			func(now drain.Snapshot) bool { return len(now.Slices) > 0 })
	},

	"create devicetaintrules": func(s *subject) error {
		s.kube.TrustDeviceRules = kube.TrustAlways
		return s.kube.QuarantineDevices(s.ctx, s.node.Name, []dra.DeviceID{{Driver: draDriver, Pool: s.node.Name, Device: "gpu-0"}})
	},
	"deletecollection devicetaintrules": func(s *subject) error { return s.kube.ReleaseDevices(s.ctx, s.node.Name) },

	"create events": func(s *subject) error {
		pod := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: "kube-public", Name: "a-tenants"}
		return errors.Join(
			s.kube.Record(s.ctx, kube.NodeRef(s.node.Name, s.node.UID), contract.Event{Key: s.node.Name, Reason: "GPURecoveryStarted"}),
			s.kube.Record(s.ctx, pod, contract.Event{Key: s.node.Name, Reason: "GPURecoveryStarted"}))
	},
	"create tokenreviews": func(s *subject) error {
		_, _, err := s.kube.NodeOfToken(s.ctx, "any", "gpu-recovery", types.NamespacedName{})
		return err
	},
	"create jobs in its own": (*subject).validate,
	"get jobs in its own":    (*subject).validate,
	"create pods in its own": func(s *subject) error {
		return s.kube.TryValidationPod(s.ctx, contract.ValidationInput{Owner: s.owner(), Spec: contract.Validation{Image: "check"}})
	},
}

// subject is the worker's Kubernetes client under some credentials, with a node to work on.
type subject struct {
	*installation
	kube *kube.Client
	node *corev1.Node

	mu sync.Mutex
	// lists has the resource of each list request.
	lists []string
}

var subjects atomic.Int32

func (in *installation) newSubject(kubeconfig string) *subject {
	in.t.Helper()
	s := &subject{installation: in, node: in.addNode(fmt.Sprint("n", subjects.Add(1)), nil)}
	config := must(clientcmd.BuildConfigFromFlags("", kubeconfig))(in.t)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return listCounter{s, next} })
	s.kube = must(kube.New(config, in.Name, ""))(in.t)
	in.t.Cleanup(s.kube.Stop)
	return s
}

type listCounter struct {
	*subject
	next http.RoundTripper
}

func (c listCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	// Noted once answered: a list that was sent before a change may still show it.
	response, err := c.next.RoundTrip(r)
	if !r.URL.Query().Has("watch") {
		c.mu.Lock()
		c.lists = append(c.lists, path.Base(r.URL.Path))
		c.mu.Unlock()
	}
	return response, err
}

// takeLists returns the lists since it was last called.
func (s *subject) takeLists() (lists []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	lists, s.lists = s.lists, nil
	return lists
}

func (s *subject) owner() contract.Owner { return contract.Owner{Node: s.node.Name, Run: s.node.Name} }

func (s *subject) addPod() *corev1.Pod {
	return must(testenv.Create(s.ctx, s.Cluster, testenv.Pod(s.Name, s.node.Name, testenv.On(s.node.Name))))(s.t)
}

// checkClient asks whether a DaemonSet's pod can be kept off the node.
func (s *subject) checkClient() error {
	set := must(testenv.Create(s.ctx, s.Cluster, testenv.DaemonSet(s.Name, s.node.Name+"-set", testenv.Selecting(map[string]string{"no": "node"}))))(s.t)
	pod := s.addPod()
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Name: set.Name, Controller: new(true)}}
	reason, _, err := s.kube.FinalizerProblem(s.ctx, pod)
	if reason != "" {
		return errors.New(reason)
	}
	return err
}

func (s *subject) taint() error {
	return s.kube.UpdateNode(s.ctx, s.owner(), func(node *corev1.Node) error {
		marks.Run(s.owner()).Mark(node, true)
		return nil
	})
}

func (s *subject) fillCache() error { return s.kube.Sync(s.ctx) }

var errPolled = errors.New("the change was seen only by listing the whole cluster again")

// notice makes a change, and returns once the cache has it.
func (s *subject) notice(resource string, change func(), seen func(drain.Snapshot) bool) error {
	// A refused watch may end the first wait early.
	s.await("the cache to fill", s.fillCache)
	s.takeLists()
	view := s.kube.View(s.node.Name)
	defer view.Close()
	change()
	s.await("the change", func() error {
		if now := view.Cached(); now.Node == nil || !seen(now) {
			return errors.New("the cache lacks it")
		}
		return nil
	})
	if slices.Contains(s.takeLists(), resource) {
		return errPolled
	}
	return nil
}

// validate runs a validation Job, which its deadline ends.
func (s *subject) validate() error {
	ctx, cancel := context.WithTimeout(s.ctx, testenv.Timeout)
	defer cancel()
	spec := must(policy.Parse([]byte("defaults: {validation: {image: check, timeout: 1s}}")))(s.t).Defaults.Validation
	_, err := s.kube.Validate(ctx, contract.ValidationInput{Owner: s.owner(), Spec: *spec})
	if _, followedToItsEnd := errors.AsType[*kube.NotRunError](err); followedToItsEnd {
		return nil
	}
	return err
}
