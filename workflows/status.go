package workflows

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
)

func newRecovery(ctx workflow.Context) *recovery {
	execution, now := workflow.GetInfo(ctx).WorkflowExecution, workflow.Now(ctx).UTC()
	return &recovery{
		job: drain.Job{Owner: marks.Owner{WorkflowID: execution.ID, Run: execution.RunID}},
		status: api.Status{
			WorkflowID: execution.ID, GPUs: []string{}, Blockers: []api.Blocker{},
			Phase: api.PhaseInspecting, StartedAt: now, PhaseSince: now,
		},
	}
}

// stepPrefix keeps the steps' IDs apart from the numbers that the SDK gives other activities.
const stepPrefix = "step-"

// start begins a step whose progress shows in the status until finish.
func (r *recovery) start(ctx workflow.Context, options workflow.ActivityOptions, activity, input any) workflow.Future {
	r.steps++
	options.ActivityID = stepPrefix + strconv.Itoa(r.steps)
	return execute(ctx, options, activity, input)
}

func (r *recovery) finish(ctx workflow.Context) {
	r.stepsEnded = r.steps
	r.show(ctx, blocker.Report{})
}

// do runs one step to its end.
func (r *recovery) do(ctx workflow.Context, options workflow.ActivityOptions, activity, input, result any) error {
	defer r.finish(ctx)
	return r.start(ctx, options, activity, input).Get(ctx, result)
}

// doQuickly is do for a step that seldom has to wait.
func (r *recovery) doQuickly(ctx workflow.Context, options workflow.ActivityOptions, activity, input, result any) error {
	if tryInTask(ctx, options.Summary, activity, input, result) {
		return nil
	}
	return r.do(ctx, options, activity, input, result)
}

func (r *recovery) enter(ctx workflow.Context, phase api.Phase, message string) {
	r.status.Message = message
	if phase != r.status.Phase {
		now := workflow.Now(ctx).UTC()
		workflow.GetMetricsHandler(ctx).WithTags(map[string]string{"phase": string(r.status.Phase)}).
			Timer(names.MetricPhaseDuration).Record(now.Sub(r.status.PhaseSince))
		r.status.Phase, r.status.PhaseSince = phase, now
		r.log(ctx).Info("Entering a phase", "phase", phase)
		r.index(ctx, temporal.NewSearchAttributeKeyKeyword(api.SearchPhase).ValueSet(string(phase)))
	}
	r.describe(ctx)
}

func (r *recovery) show(ctx workflow.Context, report blocker.Report) {
	r.report, r.status.Blockers, r.status.PodsLeft = report, append([]api.Blocker{}, report.Blockers...), report.PodsLeft
	r.describe(ctx)
}

// describe writes the Web UI's current details, which cost no history.
func (r *recovery) describe(ctx workflow.Context) {
	lines := []string{fmt.Sprintf("**%s** on %s. %s\n", r.status.Phase, markdown(r.status.Node), markdown(r.status.Message))}
	for _, b := range r.status.Blockers {
		line := "- " + markdown(blocker.Describe(b))
		if b.Hint != "" {
			line += ". *" + markdown(b.Hint) + "*"
		}
		lines = append(lines, line)
	}
	workflow.SetCurrentDetails(ctx, strings.Join(lines, "\n"))
}

var markdownSyntax = regexp.MustCompile("[\\\\`*_\\[\\]<>&#|~!]")

// markdown keeps text from being read as markup.
func markdown(text string) string { return markdownSyntax.ReplaceAllString(text, `\$0`) }

// index sets search attributes. Setting one that the namespace lacks would stop the workflow for good.
func (r *recovery) index(ctx workflow.Context, updates ...temporal.SearchAttributeUpdate) {
	if r.settings.Searchable {
		_ = workflow.UpsertTypedSearchAttributes(ctx, updates...) // fails only for no updates or a reserved name
	}
}

// summarize lets lists show the recovery without a query.
func (r *recovery) summarize(ctx workflow.Context) {
	summary := r.status
	summary.Blockers, summary.Attempts, summary.KernelLog = []api.Blocker{}, nil, nil
	_ = workflow.UpsertMemo(ctx, map[string]any{names.MemoSummary: summary}) // a Status always encodes
}

// end closes the workflow: as Completed only when the GPUs recovered.
func (r *recovery) end(ctx workflow.Context, err error) (api.Status, error) {
	phase, kind, message := r.outcome(ctx, err)
	r.show(ctx, r.lastReport)
	r.status.EndedAt, r.status.Stalled = workflow.Now(ctx).UTC(), false
	r.enter(ctx, phase, message)
	r.summarize(ctx)
	workflow.GetMetricsHandler(ctx).WithTags(map[string]string{
		"outcome": string(phase), "method": string(cmp.Or(r.status.Method, api.MethodAuto)), "pool": r.status.Pool,
	}).Counter(names.MetricRecoveries).Inc(1)
	switch {
	case ctx.Err() != nil:
		return r.status, temporal.NewCanceledError(r.status)
	case err != nil:
		return r.status, temporal.NewNonRetryableApplicationError(message, kind, nil, r.status)
	}
	return r.status, nil
}

func (r *recovery) outcome(ctx workflow.Context, err error) (phase api.Phase, kind, message string) {
	if err != nil {
		kind, message = explain(err)
	}
	var reset string
	if n := len(r.status.Attempts); n > 0 && r.doubt == "" {
		reset = fmt.Sprintf("%s passed %d checks after %s", strings.Join(r.status.Affected, ", "), len(r.status.Attempts[n-1].Checks), r.status.Method)
	}
	switch {
	case kind == names.ErrQuarantined || kind == names.ErrNeedsHands:
		return api.PhaseQuarantined, kind, message
	case ctx.Err() != nil && reset != "":
		return api.PhaseCanceled, kind, "Canceled, but the reset had begun: " + reset
	case ctx.Err() != nil:
		return api.PhaseCanceled, kind, "Canceled before any reset"
	case err != nil:
		return api.PhaseFailed, kind, message
	case r.before.Quarantined:
		return api.PhaseRecovered, "", reset + ". An earlier quarantine still stands; to lift it: gpu-recovery release " + r.status.Node
	}
	return api.PhaseRecovered, "", reset
}

func (r *recovery) log(ctx workflow.Context) log.Logger {
	return log.With(workflow.GetLogger(ctx), "node", r.status.Node)
}
