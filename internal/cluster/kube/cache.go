package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/dra"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/workload"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

func (c *Client) makeInformers() {
	c.nodes = newInformer(&c.hub, c.api.CoreV1().Nodes(), metav1.ListOptions{LabelSelector: c.nodeSelector.String()}, trimNode,
		func(node *corev1.Node) []string { return []string{nodeTopic(node.Name), anyNode} })
	c.pods = newInformer(&c.hub, c.api.CoreV1().Pods(""), metav1.ListOptions{FieldSelector: "spec.nodeName!="}, trimPod, podTopics)
	c.budgets = newInformer(&c.hub, c.api.PolicyV1().PodDisruptionBudgets(""), metav1.ListOptions{}, trimBudget,
		func(budget *policyv1.PodDisruptionBudget) []string { return []string{budgetTopic(budget.Namespace)} })
	c.slices = newInformer(&c.hub, c.dra.ResourceSlices(), metav1.ListOptions{}, trimSlice, sliceTopics)
	c.claims = newInformer(&c.hub, c.dra.ResourceClaims(""), metav1.ListOptions{}, trimClaim, claimTopics)
}

func podTopics(pod *corev1.Pod) []string {
	topics := []string{nodeTopic(pod.Spec.NodeName)}
	if marks.HasFinalizer(pod) {
		topics = append(topics, withFinalizer)
	}
	if id := workload.Of(pod); id.Kind != workload.KindPod { // a lone pod is found by its name, which spares the index an entry
		topics = append(topics, workloadTopic(id))
	}
	return topics
}

func sliceTopics(slice *resourcev1.ResourceSlice) []string {
	topics := []string{anySlice, nodeTopic(ptr.Deref(slice.Spec.NodeName, ""))}
	for _, device := range slice.Spec.Devices {
		if device.NodeName != nil {
			topics = append(topics, nodeTopic(*device.NodeName))
		}
	}
	return topics
}

// claimTopics indexes a claim by its pools, and by its node as if that were a pool.
func claimTopics(claim *resourcev1.ResourceClaim) []string {
	var topics []string
	for _, node := range dra.AllocatedNodes(claim) {
		topics = append(topics, claimTopic(node))
	}
	if claim.Status.Allocation != nil {
		for _, result := range claim.Status.Allocation.Devices.Results {
			topics = append(topics, claimTopic(result.Pool))
		}
	}
	return topics
}

func (c *Client) start(informers ...*informer) {
	for _, i := range informers {
		if i.started.CompareAndSwap(false, true) {
			go i.Run(c.stopped)
		}
	}
}

// flushTimeout is how long a worker that stops goes on writing the events on pods.
const flushTimeout = 5 * time.Second

// Stop ends the watches, and writes the events that were put off.
func (c *Client) Stop() {
	close(c.stopped)
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	c.Tenants.Flush(ctx)
}

// DetectDRA starts watching claims and slices if the cluster serves them. It costs a
// request only while the cluster does not, so that an upgrade needs no restart.
func (c *Client) DetectDRA(ctx context.Context) error {
	if !c.claims.started.Load() {
		_, err := c.dra.ResourceClaims("").List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("looking for DRA: %w", err)
		}
		if err == nil {
			c.start(c.slices, c.claims)
		}
	}
	c.draDetected.Store(true)
	return nil
}

// ServesDRA reports what DetectDRA last found.
func (c *Client) ServesDRA() bool { return c.claims.started.Load() }

var errNotSynced = errors.New("the cache of Kubernetes objects is still filling")

// Ready returns nil once the cache has synced, and otherwise the reason.
func (c *Client) Ready() error {
	for _, i := range []*informer{c.nodes, c.pods, c.budgets, c.slices, c.claims} {
		if unserved := (i == c.slices || i == c.claims) && !c.ServesDRA(); unserved || i.HasSynced() {
			continue
		}
		if err := i.lastErr.Load(); err != nil {
			return fmt.Errorf("%w: %w", errNotSynced, *err)
		}
		return errNotSynced
	}
	if !c.draDetected.Load() {
		return errNotSynced
	}
	return nil
}

// Sync starts the watches if need be, and waits until the cache has synced. A missing permission ends the wait.
func (c *Client) Sync(ctx context.Context) error {
	c.start(c.nodes, c.pods, c.budgets)
	if !c.draDetected.Load() {
		if err := c.DetectDRA(ctx); err != nil {
			return err
		}
	}
	_ = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		err := c.Ready()
		return err == nil || apierrors.IsForbidden(err), nil
	})
	return c.Ready()
}

// Nodes returns the cached nodes, which are read-only.
func (c *Client) Nodes() []*corev1.Node { return indexed[corev1.Node](c.nodes, anyNode) }

// Node returns a cached node, which is read-only, or nil.
func (c *Client) Node(name string) *corev1.Node {
	if nodes := indexed[corev1.Node](c.nodes, nodeTopic(name)); len(nodes) > 0 {
		return nodes[0]
	}
	return nil
}

// Slices returns the cached ResourceSlices, which are read-only.
func (c *Client) Slices() []*resourcev1.ResourceSlice {
	return indexed[resourcev1.ResourceSlice](c.slices, anySlice)
}

// WatchFleet returns a channel that fires when any node or ResourceSlice changes.
func (c *Client) WatchFleet() (changed <-chan struct{}, stop func()) {
	wake := make(chan struct{}, 1)
	c.hub.listen(wake, anyNode)
	c.hub.listen(wake, anySlice)
	return wake, func() { c.hub.leave(wake) }
}

// OnNodeGone calls gone with the last state of each Node that is deleted, or replaced by another of its name. It must not block.
func (c *Client) OnNodeGone(gone func(last *corev1.Node)) error {
	_, err := c.nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(old, object any) {
			if last := stateOf[corev1.Node](old); last.UID != stateOf[corev1.Node](object).UID {
				gone(last)
			}
		},
		DeleteFunc: func(object any) {
			if last := stateOf[corev1.Node](object); last != nil {
				gone(last)
			}
		},
	})
	return err
}

func unique(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }

// GPUNodes names the cached nodes on which a device plugin, a DRA driver or the GPU Operator has found a GPU.
func (c *Client) GPUNodes() []string {
	published := map[string]bool{}
	for _, slice := range c.Slices() {
		if slice.Spec.NodeName != nil && strings.Contains(slice.Spec.Driver, "gpu") {
			published[*slice.Spec.NodeName] = true
		}
	}
	var names []string
	for _, node := range c.Nodes() {
		found := published[node.Name] || node.Labels["nvidia.com/gpu.present"] == "true"
		for resource := range node.Status.Capacity {
			found = found || gpu.IsResource(string(resource))
		}
		if found {
			names = append(names, node.Name)
		}
	}
	return unique(names)
}
