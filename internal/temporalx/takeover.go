package temporalx

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

const (
	// lookEvery costs one request for each run that may be waiting.
	lookEvery = 6 * time.Second
	// strayFor is how long a task may be on its way to a worker, or its result on the way back.
	strayFor    = 4 * time.Second
	lookTimeout = 10 * time.Second
	looksAtOnce = 8
	maxOpen     = 10000
)

// Takeover has Temporal retry the quiet waits that no worker runs any more, long before their heartbeat timeout would.
// To be wrong costs only a retry: every step can run twice, and proves that it is still wanted before it acts.
type Takeover struct {
	Presence
	// Waiting gives the IDs of the workflows that may have a quiet wait.
	Waiting func() []string
	Log     *slog.Logger

	// running has an attempt as key for each quiet wait that this worker runs.
	running sync.Map

	// mourned are the dead workers whose steps were looked for. It is nil before the first look.
	mourned  map[string]bool
	lookedAt time.Time
	// others has the quiet waits that this worker does not run, each with when it was first seen astray, or else zero.
	others map[attempt]time.Time
}

type attempt struct {
	workflow, run, activity string
	number                  int32
}

// hold notes that this worker runs the activity, until release is called.
func (t *Takeover) hold(info activity.Info) (release func()) {
	key := attempt{info.WorkflowExecution.ID, info.WorkflowExecution.RunID, info.ActivityID, info.Attempt}
	t.running.Store(key, true)
	return func() { t.running.Delete(key) }
}

// Watch runs until the context ends.
func (t *Takeover) Watch(ctx context.Context) {
	warnings, workedAt := rate.Sometimes{Interval: 10 * time.Minute}, time.Now()
	for pause := presentEvery / 8; await.Sleep(ctx, pause) == nil; pause = min(2*pause, presentEvery) {
		switch err := t.check(ctx); {
		case err == nil:
			workedAt = time.Now()
		case time.Since(workedAt) > time.Minute && ctx.Err() == nil:
			warnings.Do(func() {
				t.Log.Warn("A dead worker's waits would be taken over only at their heartbeat timeout", "timeout", contract.QuietTimeout.String(), "error", err)
			})
		}
	}
}

func (t *Takeover) check(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, presentEvery)
	defer cancel()
	alive, err := t.read(limited)
	if err != nil {
		return err
	}
	dead := maps.Clone(alive)
	maps.DeleteFunc(dead, func(_ string, isAlive bool) bool { return isAlive })
	bereaved := t.mourned == nil || !maps.Equal(dead, t.mourned)

	workflows := map[string]bool{}
	due := bereaved || time.Since(t.lookedAt) >= lookEvery-presentEvery/2
	for other, astray := range t.others {
		if due || !astray.IsZero() {
			workflows[other.workflow] = true
		}
	}
	if due {
		t.lookedAt = time.Now()
		for _, id := range t.Waiting() {
			workflows[id] = true
		}
	}
	if err := t.look(ctx, workflows, alive); err != nil || !bereaved {
		return err
	}
	t.mourned = dead
	return t.lookAtUnmarked(ctx, workflows, alive)
}

// lookAtUnmarked finds the drains whose Node has lost its marks, or was deleted, since their worker died.
func (t *Takeover) lookAtUnmarked(ctx context.Context, seen map[string]bool, alive map[string]bool) error {
	limited, cancel := context.WithTimeout(ctx, presentEvery)
	defer cancel()
	open, err := ListRuns(limited, t.Client, OpenRecoveries, maxOpen)
	rest := map[string]bool{}
	for _, info := range open {
		if id := info.GetExecution().GetWorkflowId(); !seen[id] {
			rest[id] = true
		}
	}
	return errors.Join(err, t.look(ctx, rest, alive))
}

func (t *Takeover) look(ctx context.Context, workflows map[string]bool, alive map[string]bool) error {
	var looks errgroup.Group
	looks.SetLimit(looksAtOnce)
	var mu sync.Mutex
	others := map[attempt]time.Time{}
	maps.Copy(others, t.others)
	maps.DeleteFunc(others, func(other attempt, _ time.Time) bool { return workflows[other.workflow] })
	for id := range workflows {
		looks.Go(func() error {
			found, err := t.lookAt(ctx, id, alive)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(others, found)
			return err
		})
	}
	err := looks.Wait()
	t.others = others
	return err
}

// lookAt hands a workflow's abandoned waits back to Temporal, and returns those that this worker does not run.
func (t *Takeover) lookAt(ctx context.Context, id string, alive map[string]bool) (map[attempt]time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	steps, run, err := startedSteps(ctx, t.Client, id, "")
	others := map[attempt]time.Time{}
	for _, step := range steps {
		key, worker := attempt{id, run, step.GetActivityId(), step.GetAttempt()}, step.GetLastWorkerIdentity()
		if _, mine := t.running.Load(key); mine || step.GetActivityOptions().GetHeartbeatTimeout().AsDuration() != contract.QuietTimeout {
			continue
		}
		isAlive, listed := alive[worker]
		if isAlive && worker != t.Identity {
			others[key] = time.Time{}
			continue
		}
		if others[key] = cmp.Or(t.others[key], time.Now()); listed && !isAlive || time.Since(others[key]) >= strayFor {
			t.Log.Info("Taking over a wait that no worker runs", "workflow", id, "step", step.GetActivityType().GetName(), "worker", worker)
			err = errors.Join(err, IgnoreNotFound(t.Client.CompleteActivityByID(ctx, t.Namespace, id, run, key.activity, nil, errWorkerGone)))
		}
	}
	return others, err
}

var errWorkerGone = retryAtOnce("WorkerGone", "its worker no longer runs this step; another takes it over")

func retryAtOnce(kind, message string) error {
	return temporal.NewApplicationErrorWithOptions(message, kind, temporal.ApplicationErrorOptions{
		NextRetryDelay: time.Millisecond, Category: temporal.ApplicationErrorCategoryBenign,
	})
}
