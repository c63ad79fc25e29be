package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"k8s.io/utils/ptr"

	"github.com/gpu-recovery/gpu-recovery/internal/dra"
)

const byTopic = "topic"

// informer files each object under the same topics that its changes are published on.
type informer struct {
	cache.SharedIndexInformer
	started atomic.Bool
	lastErr atomic.Pointer[error]
}

type lister[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func (c *Client) makeInformers() {
	c.nodes = newInformer(&c.hub, c.api.CoreV1().Nodes(), metav1.ListOptions{LabelSelector: c.nodeSelector.String()}, trimNode,
		func(node *corev1.Node) []string { return []string{nodeTopic(node.Name), anyNode} })
	c.pods = newInformer(&c.hub, c.api.CoreV1().Pods(""), metav1.ListOptions{FieldSelector: "spec.nodeName!="}, trimPod,
		func(pod *corev1.Pod) []string { return []string{nodeTopic(pod.Spec.NodeName)} })
	c.budgets = newInformer(&c.hub, c.api.PolicyV1().PodDisruptionBudgets(""), metav1.ListOptions{}, trimBudget,
		func(budget *policyv1.PodDisruptionBudget) []string { return []string{budgetTopic(budget.Namespace)} })
	c.slices = newInformer(&c.hub, c.dra.ResourceSlices(), metav1.ListOptions{}, trimSlice, sliceTopics)
	c.claims = newInformer(&c.hub, c.dra.ResourceClaims(""), metav1.ListOptions{}, trimClaim, claimTopics)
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

// claimTopics files a claim under its pools, and under its node as if that were a pool.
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

func newInformer[T any, List runtime.Object](h *hub, source lister[List], filter metav1.ListOptions, trim func(*T), topics func(*T) []string) *informer {
	filtered := func(options metav1.ListOptions) metav1.ListOptions {
		options.LabelSelector, options.FieldSelector = filter.LabelSelector, filter.FieldSelector
		return options
	}
	listWatch := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return listTrimmed(ctx, source, filter, trim)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return source.Watch(ctx, filtered(options))
		},
	}
	topicsOf := func(object any) []string {
		if gone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = gone.Obj
		}
		if typed, ok := object.(*T); ok {
			return topics(typed)
		}
		return nil
	}
	example, _ := any(new(T)).(runtime.Object)
	i := &informer{SharedIndexInformer: cache.NewSharedIndexInformer(listWatch, example, 0,
		cache.Indexers{byTopic: func(object any) ([]string, error) { return topicsOf(object), nil }})}

	// These three fail only on an informer that has started.
	_ = i.SetTransform(func(object any) (any, error) {
		if typed, ok := object.(*T); ok {
			trim(typed)
		}
		return object, nil
	})
	_ = i.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		i.lastErr.Store(&err)
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
	})
	_, _ = i.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { h.publish(topicsOf(object)) },
		UpdateFunc: func(old, object any) { h.publish(append(topicsOf(old), topicsOf(object)...)) },
		DeleteFunc: func(object any) { h.publish(topicsOf(object)) },
	})
	return i
}

// listTrimmed reads in pages, and trims each as it comes. The informer's own list
// is one answer from the watch cache, which would hold every whole pod at once.
func listTrimmed[T any, List runtime.Object](ctx context.Context, source lister[List], filter metav1.ListOptions, trim func(*T)) (runtime.Object, error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := source.List(ctx, options)
		if err != nil {
			return nil, err
		}
		return page, meta.EachListItem(page, func(object runtime.Object) error {
			if typed, ok := any(object).(*T); ok {
				trim(typed)
			}
			return nil
		})
	})
	list, _, err := pages.ListWithAlloc(ctx, filter)
	return list, err
}

func filed[T any](i *informer, topic string) []*T {
	objects, _ := i.GetIndexer().ByIndex(byTopic, topic) // fails only for an unknown index
	typed := make([]*T, len(objects))
	for n, object := range objects {
		typed[n], _ = object.(*T)
	}
	return typed
}

func (c *Client) start(informers ...*informer) {
	for _, i := range informers {
		if i.started.CompareAndSwap(false, true) {
			go i.Run(c.stopped)
		}
	}
}

// Stop ends the watches.
func (c *Client) Stop() { close(c.stopped) }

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

var errFilling = errors.New("the cache of Kubernetes objects is still filling")

// Ready returns nil once the cache is full, and otherwise the reason.
func (c *Client) Ready() error {
	for _, i := range []*informer{c.nodes, c.pods, c.budgets, c.slices, c.claims} {
		if unserved := (i == c.slices || i == c.claims) && !c.ServesDRA(); unserved || i.HasSynced() {
			continue
		}
		if err := i.lastErr.Load(); err != nil {
			return fmt.Errorf("%w: %w", errFilling, *err)
		}
		return errFilling
	}
	if !c.draDetected.Load() {
		return errFilling
	}
	return nil
}

// Sync starts the watches if need be, and waits until the cache is full. A missing permission ends the wait.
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
func (c *Client) Nodes() []*corev1.Node { return filed[corev1.Node](c.nodes, anyNode) }

// Node returns a cached node, which is read-only, or nil.
func (c *Client) Node(name string) *corev1.Node {
	if nodes := filed[corev1.Node](c.nodes, nodeTopic(name)); len(nodes) > 0 {
		return nodes[0]
	}
	return nil
}

// Slices returns the cached ResourceSlices, which are read-only.
func (c *Client) Slices() []*resourcev1.ResourceSlice {
	return filed[resourcev1.ResourceSlice](c.slices, anySlice)
}

// WatchFleet returns a channel that fires when any node or ResourceSlice changes.
func (c *Client) WatchFleet() (changed <-chan struct{}, stop func()) {
	wake := make(chan struct{}, 1)
	c.hub.listen(wake, anyNode)
	c.hub.listen(wake, anySlice)
	return wake, func() { c.hub.leave(wake) }
}

func unique(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }
