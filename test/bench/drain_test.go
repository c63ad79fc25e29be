package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func fullNode(t *testing.T) []figure {
	pods := shrunk(110)
	return compareTimes(t, fmt.Sprintf("%d pods, start to untaint", pods), 15, func(l *lab, c contender) float64 {
		l.runPods(c.node, pods, c.node)
		return l.secondsToUntaint(c.node, c.begin)
	})
}

func budgetOpens(t *testing.T) []figure {
	// kubectl tries again every 5 s, so openings 6 s apart fall evenly over its cycle.
	const first, apart = 1500 * time.Millisecond, 6 * time.Second
	count := shrunk(5)
	ours, theirs, _ := compare(t, func(l *lab, c contender) float64 {
		var budgets []*policyv1.PodDisruptionBudget
		var evicted []func() time.Time
		for i := range count {
			app := fmt.Sprint(c.node, "-", i)
			events, err := l.Cluster.Client.CoreV1().Pods(l.Name).Watch(l.ctx, named(l.runPods(app, 1, c.node)[0].Name))
			require.NoError(t, err)
			evicted = append(evicted, l.stopwatch(events, func(event watch.Event) bool {
				pod, ok := event.Object.(*corev1.Pod)
				return ok && pod.DeletionTimestamp != nil
			}))
			budgets = append(budgets, l.enforce(testenv.Budget(l.Name, app, app, 1)))
		}
		finish, began := c.begin(), time.Now()
		var delays []float64
		for i, budget := range budgets {
			time.Sleep(time.Until(began.Add(first + time.Duration(i)*apart)))
			opened := time.Now()
			require.NoError(t, l.Cluster.RelaxBudget(l.ctx, budget))
			delays = append(delays, 1000*evicted[i]().Sub(opened).Seconds())
			require.Positive(t, delays[i], "the pod left before its budget opened")
		}
		finish()
		return median(delays)
	})
	return []figure{timesBetter(fmt.Sprintf("a budget's edit to the eviction, median of %d", count), ours, theirs, 75, "ms")}
}

func replicas(t *testing.T) []figure {
	count := 1 + shrunk(7)
	return compareTimes(t, fmt.Sprintf("%d replicas under maxUnavailable 1", count), 15, func(l *lab, c contender) float64 {
		side := map[string]string{labelSide: c.node}
		_, err := testenv.Create(l.ctx, l.Cluster, testenv.Deployment(l.Name, c.node, int32(count), testenv.Selecting(side)))
		require.NoError(t, err)
		_, err = l.Cluster.AwaitPods(l.ctx, l.Name, c.node, count)
		require.NoError(t, err)
		budget := testenv.Budget(l.Name, c.node, c.node, 0)
		budget.Spec.MinAvailable, budget.Spec.MaxUnavailable = nil, new(intstr.FromInt32(1))
		l.enforce(budget)
		_, err = l.AddNode(l.ctx, c.node+"-spare", side)
		require.NoError(t, err)
		return l.secondsToUntaint(c.node, c.begin)
	})
}

func blocked(t *testing.T) []figure {
	pods, lasts := shrunk(20), shrunk(time.Minute)
	ours, theirs, _ := compare(t, func(l *lab, c contender) float64 {
		l.runPods(c.node, pods, c.node)
		budget := l.enforce(testenv.Budget(l.Name, c.node, c.node, int32(pods)))
		began, finish := time.Now(), c.begin()
		time.Sleep(lasts)
		requests := l.requestsSince(c.user, began)
		require.NoError(t, l.Cluster.RelaxBudget(l.ctx, budget))
		finish()
		return float64(requests)
	})
	return []figure{timesBetter(fmt.Sprintf("API requests, %d pods blocked for %s", pods, lasts), ours, theirs, 25, "")}
}

func (l *lab) enforce(budget *policyv1.PodDisruptionBudget) *policyv1.PodDisruptionBudget {
	budget, err := l.Cluster.EnforceBudget(l.ctx, budget)
	require.NoError(l.t, err)
	return budget
}

// requestsSince counts a user's calls in the audit log, but for watches.
func (l *lab) requestsSince(user string, since time.Time) (count int) {
	requests, err := l.Cluster.Requests(user)
	require.NoError(l.t, err)
	require.NotEmpty(l.t, requests, "the audit log does not know %s", user)
	for _, request := range requests {
		if request.Verb != "watch" && request.ReceivedAt.After(since) {
			count++
		}
	}
	return count
}
