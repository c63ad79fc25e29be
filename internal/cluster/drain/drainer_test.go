package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/workload"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// stage runs a drainer on virtual time, against a cache that changes only when the test says.
type stage struct {
	mu    sync.Mutex
	cache Snapshot
	live  *Snapshot
	// elsewhere are the pods of other nodes.
	elsewhere []*corev1.Pod
	answer    map[string]error
	calls     []string
	report    contract.Report
	// wanted is what Temporal says, and nil for yes at once.
	wanted func() error
	wake   chan struct{}
	done   chan error
}

func onStage(t *testing.T, job contract.DrainJob, goal Goal, pods []*corev1.Pod, budgets []*policyv1.PodDisruptionBudget, answer map[string]error, test func(*testing.T, *stage)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &stage{cache: Snapshot{Node: newNode(), Pods: pods, Budgets: budgets}, answer: answer, wake: make(chan struct{}, 1), done: make(chan error, 1)}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		drainer := Drainer{Job: job, Cluster: s, Clock: clock.RealClock{}, Report: func(r contract.Report) { s.locked(func() { s.report = r }) }}
		drainer.StillWanted, drainer.Job.Began = s.stillWanted, cmp.Or(job.Began, time.Now())
		drainer.OnBadNotice = func(pod *corev1.Pod, _ string) { _ = s.call("misread " + pod.Name) }
		go func() { s.done <- drainer.Run(ctx, goal) }()
		synctest.Wait()
		test(t, s)
	})
}

func (s *stage) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *stage) Changed() <-chan struct{} { return s.wake }

func (s *stage) Cached() (snapshot Snapshot) {
	var all []*corev1.Pod
	s.locked(func() { snapshot, all = s.cache, slices.Concat(s.cache.Pods, s.elsewhere) })
	snapshot.PodsOf = func(id workload.ID) []*corev1.Pod {
		return slices.DeleteFunc(slices.Clone(all), func(pod *corev1.Pod) bool { return workload.Of(pod) != id })
	}
	return snapshot
}

func (s *stage) Live(context.Context) (Snapshot, error) {
	snapshot := s.Cached()
	s.locked(func() {
		if s.live != nil {
			snapshot = *s.live
		}
	})
	return snapshot, nil
}

func (s *stage) LiveNode(ctx context.Context) (*corev1.Node, error) {
	snapshot, err := s.Live(ctx)
	return snapshot.Node, err
}

func (s *stage) stillWanted(context.Context) error {
	var wanted func() error
	if s.locked(func() { wanted = s.wanted }); wanted == nil {
		return nil
	}
	return wanted()
}

func (s *stage) AwaitSlot(context.Context) (func(), error) { return func() {}, nil }

func (s *stage) Evict(_ context.Context, pod *corev1.Pod, _ int64) error { return s.call(pod.Name) }

func (s *stage) Delete(_ context.Context, pod *corev1.Pod, _ int64) error {
	return s.call("delete " + pod.Name)
}

func (s *stage) DryRun(_ context.Context, pod *corev1.Pod, _ bool) error {
	return s.call("try " + pod.Name)
}

func (s *stage) MarkDisrupted(_ context.Context, pod *corev1.Pod, _ time.Time) error {
	return s.call("mark " + pod.Name)
}

// GiveNotice shows in the cache at once.
func (s *stage) GiveNotice(_ context.Context, pod *corev1.Pod, owner contract.Owner, at time.Time) error {
	if err := s.call("tell " + pod.Name); err != nil {
		return err
	}
	s.locked(func() {
		told := pod.DeepCopy()
		toldBy(owner.Run, at)(told)
		told.ResourceVersion += "+"
		s.cache.Pods, s.elsewhere = replaced(s.cache.Pods, told), replaced(s.elsewhere, told)
	})
	return nil
}

func replaced(pods []*corev1.Pod, pod *corev1.Pod) []*corev1.Pod {
	pods = slices.Clone(pods)
	if i := slices.IndexFunc(pods, func(p *corev1.Pod) bool { return p.UID == pod.UID }); i >= 0 {
		pods[i] = pod
	}
	return pods
}

func (s *stage) AddFinalizer(_ context.Context, pod *corev1.Pod) error {
	return s.call("keep away " + pod.Name)
}

func (s *stage) MakePlaceholder(_ context.Context, pod *corev1.Pod, _ time.Time) error {
	return s.call("placeholder " + pod.Name)
}

func (s *stage) PauseAgain(context.Context, contract.Owner) error { return s.call("pause again") }

func (s *stage) call(name string) (err error) {
	s.locked(func() { s.calls, err = append(s.calls, name), s.answer[name] })
	return err
}

func (s *stage) change(do func(*Snapshot)) {
	s.locked(func() { do(&s.cache) })
	select {
	case s.wake <- struct{}{}:
	default:
	}
	synctest.Wait()
}

// after lets time pass, and returns the calls made since it was last asked.
func (s *stage) after(d time.Duration) (calls []string) {
	time.Sleep(d)
	synctest.Wait()
	s.locked(func() { calls, s.calls = s.calls, nil })
	return calls
}

func (s *stage) blockers() (text string) {
	s.locked(func() { text = fmt.Sprint(s.report.Blockers) })
	return text
}

func podsNamed(names ...string) []*corev1.Pod {
	pods := make([]*corev1.Pod, len(names))
	for i, name := range names {
		pods[i] = newPod(name)
	}
	return pods
}

func budgets(list ...*policyv1.PodDisruptionBudget) []*policyv1.PodDisruptionBudget { return list }

func withCause(err *apierrors.StatusError, cause metav1.CauseType) error {
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: cause}}
	return err
}

var (
	podResource  = schema.GroupResource{Resource: "pods"}
	errBudget    = withCause(apierrors.NewTooManyRequests("Cannot evict pod", 10), policyv1.DisruptionBudgetCause)
	errWebhook   = apierrors.NewTooManyRequests(`admission webhook "vm.example.com" denied the request: migrating`, 0)
	errNoVerb    = apierrors.NewForbidden(podResource, "a", errors.New(`user "w" cannot create resource "pods/eviction" in API group ""`))
	errThrottled = apierrors.NewTooManyRequests("Too many requests, please try again later.", 7)
)

func TestRefusalsAreToldApartByCause(t *testing.T) {
	for err, want := range map[error]cause{
		errBudget: causeBudget, errWebhook: causeAdmission, errNoVerb: causeRBAC, errThrottled: causeTransient,
		apierrors.NewInternalError(errors.New("This pod has more than one PodDisruptionBudget")):                    causeBudget,
		apierrors.NewForbidden(schema.GroupResource{Resource: "poddisruptionbudget"}, "b", errors.New("negative")):  causeBudget,
		apierrors.NewInternalError(errors.New(`failed calling webhook "x"`)):                                        causeAdmission,
		withCause(apierrors.NewForbidden(podResource, "a", errors.New("ending")), corev1.NamespaceTerminatingCause): causeNamespace,
		apierrors.NewNotFound(podResource, "a"):                                                                     causeNone,
		apierrors.NewConflict(podResource, "a", errors.New("the UID in the precondition does not match")):           causeNone,
		apierrors.NewConflict(podResource, "a", errors.New("the object has been modified")):                         causeTransient,
		errors.New("connection refused"): causeTransient,
	} {
		assert.Equal(t, want, causeOf(err), err.Error())
	}
}

func TestAClosedBudgetGetsOneProbeEveryThirtySeconds(t *testing.T) {
	refuse := map[string]error{"d1": errBudget, "d2": errBudget, "d3": errBudget}
	onStage(t, newJob(), Evicted, podsNamed("d1", "d2", "d3", "web"), budgets(newBudget("d", 0)), refuse, func(t *testing.T, s *stage) {
		assert.Equal(t, []string{"web", "d1"}, s.after(0), "the free pod goes before the probe")
		s.change(func(c *Snapshot) { c.Pods = podsNamed("d1", "d2", "d3", "late") })
		assert.Empty(t, s.after(throttle-time.Millisecond))
		assert.Contains(t, s.blockers(), "ml/d-budget never allows eviction")
		assert.Equal(t, []string{"late", "d2"}, s.after(time.Millisecond))

		s.change(func(c *Snapshot) { c.Pods = c.Pods[:3] })
		s.after(reportEvery)
		report := s.blockers()
		assert.Len(t, s.after(24*time.Hour), 24*120)
		assert.Equal(t, report, s.blockers())
	})
}

func TestABudgetThatOpensIsActedOnAtOnceAndOnlyAsFarAsItAllows(t *testing.T) {
	refuse := map[string]error{"d1": errBudget, "e1": errBudget}
	onStage(t, newJob(), Evicted, podsNamed("d1", "d2", "d3", "e1"), budgets(newBudget("d", 0), newBudget("e", 0)), refuse, func(t *testing.T, s *stage) {
		assert.ElementsMatch(t, []string{"d1", "e1"}, s.after(time.Second))
		open := newBudget("d", 2)
		open.ResourceVersion = "2"
		s.change(func(c *Snapshot) { c.Budgets = budgets(open, c.Budgets[1]) })
		assert.Equal(t, []string{"d2", "d3"}, s.after(0))
		assert.Empty(t, s.after(20*time.Second), "the cached status does not show those two yet")

		s.change(func(c *Snapshot) { c.Budgets = c.Budgets[:1] })
		assert.Equal(t, []string{"e1"}, s.after(0), "a budget that is deleted opens too")
	})
}

func TestACacheThatWronglyShowsAnOpenBudgetIsNoHotLoop(t *testing.T) {
	refuse := map[string]error{"d1": errBudget, "d2": errBudget}
	onStage(t, newJob(), Evicted, podsNamed("d1", "d2"), budgets(newBudget("d", 1)), refuse, func(t *testing.T, s *stage) {
		assert.Equal(t, []string{"d1"}, s.after(throttle-time.Second))
	})
}

func TestAcceptedEvictionsStartNoThrottleAndAreNotRepeated(t *testing.T) {
	onStage(t, newJob(), Terminated, podsNamed("a"), nil, nil, func(t *testing.T, s *stage) {
		s.change(func(c *Snapshot) { c.Pods = podsNamed("a", "b") })
		assert.Equal(t, []string{"a", "b"}, s.after(0))

		// A StatefulSet's pod comes back under the same name.
		again := newPod("a", func(p *corev1.Pod) { p.UID = "second" })
		s.change(func(c *Snapshot) { c.Pods = []*corev1.Pod{again, newPod("b", terminating)} })
		assert.Equal(t, []string{"a"}, s.after(0))
		s.change(func(c *Snapshot) { c.Pods = c.Pods[1:] })
		assert.Empty(t, s.after(time.Hour))
		assert.Empty(t, s.done, "a terminating pod is not gone")
		s.change(func(c *Snapshot) { c.Pods = nil })
		assert.NoError(t, <-s.done)
	})
}

func TestEventsOfManyPodsAreBatchedAndNoneIsLost(t *testing.T) {
	var names []string
	for i := range 2 * manyPods {
		names = append(names, fmt.Sprint("p", i))
	}
	onStage(t, newJob(), Terminated, podsNamed(names...), nil, nil, func(t *testing.T, s *stage) {
		assert.ElementsMatch(t, names, s.after(0))
		s.change(func(c *Snapshot) { c.Pods = podsNamed("late") })
		assert.Empty(t, s.after(0))
		assert.Equal(t, []string{"late"}, s.after(2*manyPods*batchPerPod))

		s.change(func(c *Snapshot) { c.Pods = nil })
		assert.Len(t, s.done, 1, "a few pods get no rest")
	})
}

func TestDrainedIsCheckedAheadOfTheThrottle(t *testing.T) {
	onStage(t, newJob(), Released, podsNamed("vm"), nil, map[string]error{"vm": errWebhook}, func(t *testing.T, s *stage) {
		s.after(reportEvery)
		assert.Contains(t, s.blockers(), "vm.example.com")
		s.change(func(c *Snapshot) { c.Pods = nil })
		assert.Len(t, s.done, 1)
	})
}

func TestRetryAfterIsHonouredWhenTheServerThrottles(t *testing.T) {
	onStage(t, newJob(), Evicted, podsNamed("a"), nil, map[string]error{"a": errThrottled}, func(t *testing.T, s *stage) {
		assert.Len(t, s.after(7*time.Second-time.Millisecond), 1)
		assert.Contains(t, s.blockers(), "throttling")
		assert.Len(t, s.after(time.Millisecond), 1)
	})
}

func TestMissingRBACFailsAtOnceAndNamesTheVerb(t *testing.T) {
	onStage(t, newJob(), Evicted, podsNamed("a"), nil, map[string]error{"a": errNoVerb}, func(t *testing.T, s *stage) {
		require.Len(t, s.done, 1)
		assert.ErrorContains(t, <-s.done, `cannot create resource "pods/eviction"`)
	})
}

func TestForceDeletesOnlyWhatMayNotBeEvicted(t *testing.T) {
	for _, force := range []contract.Force{contract.ForceDelete, contract.ForceNow} {
		job := newJob()
		job.Force = force
		onStage(t, job, Confirmed, podsNamed("d1", "vm", "web"), budgets(newBudget("d", 0)), map[string]error{"vm": errWebhook}, func(t *testing.T, s *stage) {
			assert.ElementsMatch(t, []string{"mark d1", "delete d1", "vm", "mark vm", "delete vm", "web"}, s.after(0))
			assert.Equal(t, force == contract.ForceNow, len(s.done) == 1, "only force now stops waiting for the pods")
		})
	}
}

func TestOnlyTheAPIServerItselfConfirms(t *testing.T) {
	onStage(t, newJob(), Confirmed, []*corev1.Pod{newPod("a", terminating)}, nil, nil, func(t *testing.T, s *stage) {
		s.change(func(c *Snapshot) { c.Pods, s.live = nil, &Snapshot{Node: newNode(), Pods: podsNamed("unseen")} })
		assert.Equal(t, []string{"unseen"}, s.after(0))
		assert.Empty(t, s.done)
		s.change(func(*Snapshot) { s.live.Pods, s.live.Node.Spec.Taints = nil, nil })
		assert.ErrorIs(t, <-s.done, contract.ErrTaintLost)
	})
}

func TestNothingIsEvictedWithoutTheTaint(t *testing.T) {
	onStage(t, newJob(), Forever, nil, nil, nil, func(t *testing.T, s *stage) {
		bare := newNode()
		bare.Spec.Taints = nil
		s.change(func(c *Snapshot) { c.Node, c.Pods, s.live = bare, podsNamed("a"), &Snapshot{Node: newNode()} })
		assert.Empty(t, s.after(time.Minute))
		assert.Empty(t, s.done, "only the cache lacks the taint")
		s.change(func(*Snapshot) { s.live = &Snapshot{} })
		assert.ErrorIs(t, <-s.done, contract.ErrNodeGone)
	})
}

func TestEachClosedBudgetSaysWhy(t *testing.T) {
	short, stale, twin := newBudget("d", 0), newBudget("d", 1), newBudget("d", 1)
	short.Status.CurrentHealthy, stale.Generation, twin.Name = 7, 2, "twin"
	why := func(pod *corev1.Pod, list ...*policyv1.PodDisruptionBudget) string {
		return fmt.Sprint(CurrentReport(newJob(), Snapshot{Node: newNode(), Pods: []*corev1.Pod{pod}, Budgets: slices.Clone(list)}, noon).Blockers)
	}
	assert.Contains(t, why(newPod("d1"), short), "2 pod(s) not ready")
	assert.NotContains(t, why(newPod("d1"), short), "unhealthyPodEvictionPolicy")
	assert.Contains(t, why(newPod("d1", unready), short), "unhealthyPodEvictionPolicy")
	assert.Contains(t, why(newPod("d1"), stale), "out of date")
	assert.Contains(t, why(newPod("d1"), newBudget("d", 1), twin), "ml/d1 multiple PDBs select it (ml/d-budget, ml/twin)")
}
