package kube

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// View is one node's part of the cluster. It implements drain.Cluster.
type View struct {
	client *Client
	node   string
	wake   chan struct{}
}

// View watches a node until Close.
func (c *Client) View(node string) *View {
	return &View{client: c, node: node, wake: make(chan struct{}, 1)}
}

// Close ends the watch.
func (v *View) Close() { v.client.hub.leave(v.wake) }

// Changed fires when something that Cached has read changes.
func (v *View) Changed() <-chan struct{} { return v.wake }

// Cached reads the informers. It listens on each topic before reading it, so no change is missed.
func (v *View) Cached() drain.Snapshot {
	c := v.client
	listen := func(topic string) string {
		c.hub.listen(v.wake, topic)
		return topic
	}
	topic := listen(nodeTopic(v.node))
	s := drain.Snapshot{Node: c.Node(v.node), Pods: indexed[corev1.Pod](c.pods, topic), Slices: indexed[resourcev1.ResourceSlice](c.slices, topic)}

	s.PodsOf = c.PodsOf

	var namespaces []string
	for _, pod := range s.Pods {
		namespaces = append(namespaces, pod.Namespace)
	}
	for _, namespace := range unique(namespaces) {
		s.Budgets = append(s.Budgets, indexed[policyv1.PodDisruptionBudget](c.budgets, listen(budgetTopic(namespace)))...)
	}
	for _, topic := range v.claimTopics(s.Slices) {
		for _, claim := range indexed[resourcev1.ResourceClaim](c.claims, listen(topic)) {
			if !slices.Contains(s.Claims, claim) {
				s.Claims = append(s.Claims, claim)
			}
		}
	}
	return s
}

func (v *View) claimTopics(published []*resourcev1.ResourceSlice) []string {
	topics := []string{claimTopic(v.node)}
	for _, slice := range published {
		topics = append(topics, claimTopic(slice.Spec.Pool.Name))
	}
	return unique(topics)
}

// LiveNode asks the API server for the node.
func (v *View) LiveNode(ctx context.Context) (*corev1.Node, error) {
	return v.client.liveNode(ctx, v.node)
}

// Live asks the API server for the node, its pods and its claims. The rest is from the cache.
func (v *View) Live(ctx context.Context) (s drain.Snapshot, err error) {
	c, s := v.client, v.Cached()
	// The slowest read comes first, so that the others are fresh at the end.
	if s.Claims, err = c.liveClaims(ctx, v.claimTopics(s.Slices)); err != nil {
		return s, err
	}
	if s.Pods, err = c.LivePodsOn(ctx, v.node); err != nil {
		return s, err
	}
	s.Node, err = v.LiveNode(ctx)
	return s, err
}

// LivePodsOn asks the API server for a node's pods.
func (c *Client) LivePodsOn(ctx context.Context, node string) ([]*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := c.api.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
	if err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}

// PauseAgain pauses the labels that the owner had paused, and that have been set back.
func (v *View) PauseAgain(ctx context.Context, owner contract.Owner) error {
	return v.client.UpdateNode(ctx, owner, func(node *corev1.Node) error {
		if keys := marks.Run(owner).Unpaused(node); len(keys) > 0 {
			marks.Run(owner).Pause(node, keys)
		}
		return nil
	})
}

// AwaitSlot waits until the worker has room for one more eviction or delete.
func (v *View) AwaitSlot(ctx context.Context) (release func(), err error) {
	return func() { v.client.removals.Release(1) }, v.client.removals.Acquire(ctx, 1)
}

// Evict asks the eviction API once.
func (v *View) Evict(ctx context.Context, pod *corev1.Pod, graceSeconds int64) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: deleteOptions(pod, graceSeconds),
	}
	return v.remove(ctx, pod, v.client.api.CoreV1().RESTClient().Post().SubResource("eviction").Body(eviction))
}

// DryRun puts the pod's eviction, or else its delete, through admission and the budgets, and changes nothing.
func (v *View) DryRun(ctx context.Context, pod *corev1.Pod, deletes bool) error {
	options, client := deleteOptions(pod, 0), v.client.api.CoreV1().RESTClient()
	options.DryRun = []string{metav1.DryRunAll}
	request := client.Delete().Body(options)
	if !deletes {
		request = client.Post().SubResource("eviction").Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: options})
	}
	// Only the parameter tells a webhook that it must have no side effect.
	return v.remove(ctx, pod, request.Param("dryRun", metav1.DryRunAll))
}

const disrupted = `{"metadata":{"uid":%q},"status":{"conditions":[{"type":"` + string(corev1.DisruptionTarget) +
	`","status":"True","reason":"DeletionByGPURecovery","message":"Deleted to recover a GPU of its node","lastTransitionTime":%q}]}}`

// MarkDisrupted sets the condition by which a Job's podFailurePolicy tells a disruption from a failure.
func (v *View) MarkDisrupted(ctx context.Context, pod *corev1.Pod, now time.Time) error {
	_, err := v.client.patchStatus(ctx, pod, fmt.Sprintf(disrupted, pod.UID, now.UTC().Format(time.RFC3339)))
	return err
}

// Delete deletes the pod, ignoring its budgets.
func (v *View) Delete(ctx context.Context, pod *corev1.Pod, graceSeconds int64) error {
	return v.remove(ctx, pod, v.client.api.CoreV1().RESTClient().Delete().Body(deleteOptions(pod, graceSeconds)))
}

func (v *View) remove(ctx context.Context, pod *corev1.Pod, request *rest.Request) error {
	// Left to itself, client-go would sleep on Retry-After and retry, unseen by the drain.
	return request.Namespace(pod.Namespace).Resource("pods").Name(pod.Name).MaxRetries(0).Timeout(requestTimeout).Do(ctx).Error()
}

func deleteOptions(pod *corev1.Pod, graceSeconds int64) *metav1.DeleteOptions {
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	if graceSeconds > 0 {
		options.GracePeriodSeconds = &graceSeconds
	}
	return options
}
