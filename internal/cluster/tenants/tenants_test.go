package tenants

import (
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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

var drain = Drain{Owner: contract.Owner{Node: "gpu-7", WorkflowID: "wf", Run: "run"}, Cause: "Xid 119", StallAfter: 5 * time.Minute}

func pod(number int) *corev1.Pod {
	name := fmt.Sprint("p", number)
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: name, UID: types.UID(name)}}
}

// server keeps each write. It answers the first ones with its errors.
type server struct {
	mutex  sync.Mutex
	writes []string
	errs   []error
}

func (s *server) write(_ context.Context, about corev1.ObjectReference, e contract.Event, _ time.Time) (err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.writes = append(s.writes, fmt.Sprintf("%s/%s %s: %s", about.Namespace, about.Name, e.Reason, e.Message))
	if len(s.errs) > 0 {
		err, s.errs = s.errs[0], s.errs[1:]
	}
	return err
}

func (s *server) after(d time.Duration) []string {
	time.Sleep(d)
	synctest.Wait()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Clone(s.writes)
}

func withTeller(t *testing.T, test func(*testing.T, *Teller, *server)) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{}
		test(t, NewTeller(s.write), s)
	})
}

func TestAPodIsToldEachReasonOnce(t *testing.T) {
	withTeller(t, func(t *testing.T, teller *Teller, s *server) {
		for i := range 5 {
			teller.Blocked(drain, pod(0), fmt.Sprintf("budget db: %d pod(s) not ready", i), "Fix them.")
			s.after(30 * time.Second)
			teller.StepEnded("run")
		}
		teller.Blocked(drain, pod(0), "budget db: never allows eviction", "")
		s.after(blockedDelay)
		teller.Removed(drain, pod(0), true)
		assert.Equal(t, []string{
			"ml/p0 BlocksGPURecovery: This pod holds up the GPU recovery of node gpu-7 (Xid 119): budget db: 0 pod(s) not ready. Fix them. Workflow: wf",
			"ml/p0 BlocksGPURecovery: This pod holds up the GPU recovery of node gpu-7 (Xid 119): budget db: never allows eviction. Workflow: wf",
			"ml/p0 DeletedForGPURecovery: Deleted, without regard to disruption budgets, for the GPU recovery of node gpu-7 (Xid 119). Workflow: wf",
		}, s.after(time.Hour))
	})
}

func TestAPodThatBlocksForAMomentIsOnlyToldOfItsEviction(t *testing.T) {
	withTeller(t, func(t *testing.T, teller *Teller, s *server) {
		teller.Blocked(drain, pod(0), "its budget", "")
		teller.Removed(drain, pod(0), false)
		teller.StepEnded("run")
		assert.Empty(t, s.after(0), "the event would slow the steps that follow")
		teller.RunEnded("run")
		assert.Equal(t, []string{"ml/p0 EvictedForGPURecovery: Evicted for the GPU recovery of node gpu-7 (Xid 119). Workflow: wf"}, s.after(0))
	})
}

func TestAFullNodesEventsFollowItsDrainAndAreRationed(t *testing.T) {
	withTeller(t, func(t *testing.T, teller *Teller, s *server) {
		for i := range 110 {
			teller.Removed(drain, pod(i), false)
		}
		teller.StepEnded("run")
		assert.Empty(t, s.after(removedDelay-time.Millisecond))
		assert.Len(t, s.after(time.Millisecond), perSecond)
		assert.Len(t, s.after(time.Minute), 110)
	})
}

func TestNoneOfACrowdIsLost(t *testing.T) {
	for name, then := range map[string]func(*Teller){
		"time passes":      func(*Teller) { time.Sleep(crowdDelay) },
		"the step ends":    func(teller *Teller) { teller.StepEnded("run") },
		"the worker stops": func(teller *Teller) { teller.Flush(context.Background()) },
	} {
		withTeller(t, func(t *testing.T, teller *Teller, s *server) {
			for i := range 20 {
				teller.Blocked(drain, pod(i), "budget web: never allows eviction (needs 20 healthy, has 20); holds "+pod(i).Name, "")
			}
			for i := range few {
				teller.Blocked(drain, pod(20+i), "budget db", "")
			}
			require.Len(t, s.after(blockedDelay), firstOfCrowd+few, name)
			then(teller)
			assert.Len(t, s.after(5*time.Second), 20+few, name)
		})
	}
}

func TestOnlyAFailureThatMayPassIsTriedAgain(t *testing.T) {
	down := errors.New("connection refused")
	for tries, errs := range map[int][]error{
		1:        {apierrors.NewForbidden(corev1.Resource("events"), "", down)},
		3:        {down, down},
		maxTries: slices.Repeat([]error{down}, 100),
	} {
		withTeller(t, func(t *testing.T, teller *Teller, s *server) {
			s.errs = errs
			teller.Removed(drain, pod(0), false)
			assert.Len(t, s.after(time.Hour), tries)
		})
	}
}
