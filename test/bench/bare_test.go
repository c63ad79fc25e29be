package bench

import (
	"cmp"
	"errors"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	watchtools "k8s.io/client-go/tools/watch"
)

// bareLoop is the limit that the cluster sets to any drainer: the least that client-go must do for the same
// evictions. It taints, evicts 32 pods at a time, or one for each opening of the node's budget, and untaints.
type bareLoop struct {
	*lab
	api  kubernetes.Interface
	node string
}

func (l *lab) bare(node string) contender {
	const user = "bare"
	config, err := clientcmd.BuildConfigFromFlags("", l.almighty(user))
	require.NoError(l.t, err)
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	b := bareLoop{l, kubernetes.NewForConfigOrDie(config), node}
	_, err = b.api.Discovery().ServerVersion() // a worker's connection is open too
	require.NoError(l.t, err)
	return l.steps(node, user, b.setTaints(`[{"key":"`+foreignTaint+`","effect":"NoSchedule"}]`), b.drain, l.resetByHand(node), b.setTaints("null"))
}

func (b bareLoop) setTaints(taints string) func() error {
	return func() error {
		_, err := b.api.CoreV1().Nodes().Patch(b.ctx, b.node, types.MergePatchType, []byte(`{"spec":{"taints":`+taints+`}}`), metav1.PatchOptions{})
		return err
	}
}

func (b bareLoop) drain() error {
	onNode := metav1.ListOptions{FieldSelector: "spec.nodeName=" + b.node, ResourceVersion: "0"}
	pods, err := b.api.CoreV1().Pods(b.Name).List(b.ctx, onNode)
	if err != nil {
		return err
	}
	// The API server ends a watch that falls behind.
	changes, err := watchtools.NewRetryWatcherWithContext(b.ctx, pods.ResourceVersion, cache.NewListWatchFromClient(
		b.api.CoreV1().RESTClient(), "pods", b.Name, fields.OneTermEqualSelector("spec.nodeName", b.node)))
	if err != nil {
		return err
	}
	defer changes.Stop()
	var gone errgroup.Group
	gone.Go(func() error {
		left := len(pods.Items)
		for event := range changes.ResultChan() {
			if event.Type == watch.Deleted {
				if left--; left == 0 {
					return nil
				}
			}
		}
		return errors.New("the watch of the pods ended")
	})
	if err := b.evictAll(pods.Items); err != nil {
		return err
	}
	return gone.Wait()
}

func (b bareLoop) evictAll(pods []corev1.Pod) error {
	if _, err := b.api.PolicyV1().PodDisruptionBudgets(b.Name).Get(b.ctx, b.node, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return cmp.Or(err, b.evictWithinBudget(pods))
	}
	var evictions errgroup.Group
	evictions.SetLimit(32)
	for _, pod := range pods {
		evictions.Go(func() error { return b.evict(pod.Name) })
	}
	return evictions.Wait()
}

func (b bareLoop) evictWithinBudget(pods []corev1.Pod) error {
	changes, err := b.api.PolicyV1().PodDisruptionBudgets(b.Name).Watch(b.ctx, named(b.node))
	if err != nil {
		return err
	}
	defer changes.Stop()
	for event := range changes.ResultChan() {
		if budget, ok := event.Object.(*policyv1.PodDisruptionBudget); !ok || budget.Status.DisruptionsAllowed == 0 {
			continue
		}
		switch err := b.evict(pods[0].Name); {
		case apierrors.IsTooManyRequests(err):
		case err != nil || len(pods) == 1:
			return err
		default:
			pods = pods[1:]
		}
	}
	return errors.New("the watch of the budget ended")
}

// evict makes one request. client-go would sleep for ten seconds after a refusal.
func (b bareLoop) evict(pod string) error {
	return b.api.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(b.Name).Resource("pods").Name(pod).SubResource("eviction").
		Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: b.Name, Name: pod}}).MaxRetries(0).Do(b.ctx).Error()
}
