package workflows

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// saga runs a long-lived workflow on virtual time, through each of its continue-as-news.
type saga struct {
	t     *testing.T
	env   *testsuite.TestWorkflowEnvironment
	began time.Time
	// activities are stand-ins, by name. recovery and shadow stand in for the workflows that a fault starts.
	activities map[string]any
	recovery   func(workflow.Context, api.Request) error
	shadow     func(workflow.Context, contract.ShadowInput) (api.Status, error)
	script     []*sagaCue

	runs int
	// events is an upper bound on this run's history, and longest on that of any run.
	events, longest int
}

type sagaCue struct {
	at   time.Duration
	do   func()
	done bool
}

func newSaga(t *testing.T) *saga {
	return &saga{t: t, began: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), activities: map[string]any{}}
}

// RegisterWorkflowWithOptions leaves out the workflows that have a stand-in.
func (s *saga) RegisterWorkflowWithOptions(w any, options workflow.RegisterOptions) {
	if options.Name == api.RecoveryWorkflow && s.recovery != nil {
		w = s.recovery
	}
	if options.Name == api.ShadowWorkflow && s.shadow != nil {
		w = s.shadow
	}
	s.env.RegisterWorkflowWithOptions(w, options)
}

func (s *saga) at(when time.Duration, do func()) {
	s.script = append(s.script, &sagaCue{at: when, do: do})
}

func (s *saga) elapsed() time.Duration { return s.env.Now().Sub(s.began) }

func (s *saga) signal(name string, payload any) {
	s.grow(4)
	s.env.SignalWorkflow(name, payload)
}

func (s *saga) grow(events int) {
	s.events += events
	s.longest = max(s.longest, s.events)
	s.env.SetCurrentHistoryLength(s.events)
}

// renewAt makes the workflow continue as new at that time, in the very task that brings it the signal.
func (s *saga) renewAt(when time.Duration, signal string, payload any) {
	s.at(when, func() {
		// Not at once, since this cue has a task of its own, ahead of the signal's.
		s.env.RegisterDelayedCallback(func() { s.env.SetContinueAsNewSuggested(true) }, 0)
		s.signal(signal, payload)
	})
}

// ownRun keys the run that started an activity, which may have continued as new by the time that the activity runs.
type ownRun struct{}

// answerAt ends the calling activity at a time of the story, if this run lasts that long.
func (s *saga) answerAt(ctx context.Context, when time.Duration, result any) error {
	env, token := ctx.Value(ownRun{}).(*testsuite.TestWorkflowEnvironment), activity.GetInfo(ctx).TaskToken
	env.RegisterDelayedCallback(func() { require.NoError(s.t, env.CompleteActivity(token, result, nil)) }, max(time.Millisecond, s.began.Add(when).Sub(env.Now())))
	return activity.ErrResultPending
}

// play returns the last run's error. Each run after the first gets what the one before carried over, decoded by carried.
func (s *saga) play(name string, carried func() []any, input ...any) error {
	for now := s.began; ; {
		var suite testsuite.WorkflowTestSuite
		suite.SetLogger(log.NewStructuredLogger(slog.New(slog.DiscardHandler)))
		s.env, s.events = suite.NewTestWorkflowEnvironment(), 0
		s.runs++
		s.env.SetStartTime(now)
		s.env.SetDetachedChildWait(false)
		s.equip(now)
		s.env.ExecuteWorkflow(name, input...)
		next, renewed := errors.AsType[*workflow.ContinueAsNewError](s.env.GetWorkflowError())
		if !renewed {
			for _, cue := range s.script {
				assert.True(s.t, cue.done, "what was to happen at %s never did", cue.at)
			}
			return s.env.GetWorkflowError()
		}
		input, now = carried(), s.env.Now()
		require.NoError(s.t, converter.GetDefaultDataConverter().FromPayloads(next.Input, input...))
	}
}

func (s *saga) equip(now time.Time) {
	Register(s)
	s.env.SetWorkerOptions(worker.Options{Interceptors: Interceptors(), BackgroundActivityContext: context.WithValue(s.t.Context(), ownRun{}, s.env)})
	for name, standIn := range s.activities {
		s.env.RegisterActivityWithOptions(standIn, activity.RegisterOptions{Name: name})
	}
	s.env.SetOnActivityStartedListener(func(*activity.Info, context.Context, converter.EncodedValues) { s.grow(6) })
	s.env.SetOnLocalActivityStartedListener(func(*activity.Info, context.Context, []any) { s.grow(1) })
	s.env.SetOnChildWorkflowStartedListener(func(*workflow.Info, workflow.Context, converter.EncodedValues) { s.grow(9) })
	for _, cue := range s.script {
		if !cue.done {
			s.env.RegisterDelayedCallback(func() { cue.done = true; cue.do() }, max(time.Millisecond, s.began.Add(cue.at).Sub(now)))
		}
	}

}
