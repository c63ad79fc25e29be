package recovery

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/audit"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// stepPrefix keeps the steps' IDs apart from the numbers that the SDK gives other activities.
const stepPrefix = "step-"

// tracker keeps a run's status, and shows it in the query, the Web UI, lists and events.
type tracker struct {
	owner  contract.Owner
	status api.Status
	// searchable is set when the namespace has the search attributes.
	searchable bool
	// report is what blocks now. finalReport stays in the status after the end, for whoever comes to look.
	report, finalReport contract.Report
	// steps counts the activities that may report progress. Reports from those up to muted are out of date.
	steps, muted int
	actions      audit.Writer
}

func newTracker(ctx workflow.Context, owner contract.Owner, phase api.Phase) *tracker {
	now := workflow.Now(ctx).UTC()
	return &tracker{owner: owner, status: api.Status{
		WorkflowID: owner.WorkflowID, Node: owner.Node, GPUs: []string{}, Blockers: []api.Blocker{}, Phase: phase, StartedAt: now, PhaseSince: now,
		Cost: api.Cost{PhaseSeconds: map[api.Phase]float64{}},
	}}
}

// run runs an activity to its end, and shows what it waits for meanwhile.
func (t *tracker) run(ctx workflow.Context, options workflow.ActivityOptions, activity, input, result any) error {
	defer t.endSteps(ctx)
	return t.start(ctx, options, activity, input).Get(ctx, result)
}

// runPatiently is run for a step after the reset, whose timeout would cost a GPU.
func (t *tracker) runPatiently(ctx workflow.Context, options workflow.ActivityOptions, activity, input, result any) error {
	return step.AskAgain(ctx, options, step.ToBegin, func(options workflow.ActivityOptions) error { return t.run(ctx, options, activity, input, result) })
}

// start begins an activity whose progress is shown until muteSteps or endSteps.
func (t *tracker) start(ctx workflow.Context, options workflow.ActivityOptions, activity, input any) workflow.Future {
	t.steps++
	options.ActivityID = stepPrefix + strconv.Itoa(t.steps)
	return step.Start(ctx, options, activity, input)
}

func (t *tracker) muteSteps() { t.muted = t.steps }

// endSteps also clears the blockers.
func (t *tracker) endSteps(ctx workflow.Context) {
	t.muteSteps()
	t.show(ctx, contract.Report{})
}

func (t *tracker) onProgress(ctx workflow.Context, p contract.Progress) {
	suffix, isStep := strings.CutPrefix(p.ActivityID, stepPrefix)
	if number, _ := strconv.Atoi(suffix); isStep && number > t.muted {
		t.show(ctx, p.Report)
	}
}

func (t *tracker) enter(ctx workflow.Context, phase api.Phase, message string) {
	t.status.Message = message
	if phase != t.status.Phase {
		now := workflow.Now(ctx).UTC()
		workflow.GetMetricsHandler(ctx).WithTags(map[string]string{"phase": string(t.status.Phase)}).
			Timer(contract.MetricPhaseDuration).Record(now.Sub(t.status.PhaseSince))
		t.status.PhaseSeconds[t.status.Phase] = math.Round(1000*(t.status.PhaseSeconds[t.status.Phase]+now.Sub(t.status.PhaseSince).Seconds())) / 1000
		t.status.Phase, t.status.PhaseSince = phase, now
		t.log(ctx).Info("Entering a phase", "phase", phase)
		t.index(ctx, temporal.NewSearchAttributeKeyKeyword(api.SearchPhase).ValueSet(string(phase)))
	}
	t.describe(ctx)
}

func (t *tracker) show(ctx workflow.Context, report contract.Report) {
	t.report, t.status.Blockers, t.status.PodsLeft = report, append([]api.Blocker{}, report.Blockers...), report.PodsLeft
	t.describe(ctx)
}

// describe writes the Web UI's current details, which cost no history.
func (t *tracker) describe(ctx workflow.Context) {
	lines := []string{fmt.Sprintf("**%s** on %s. %s\n", t.status.Phase, step.Markdown(t.status.Node), step.Markdown(t.status.Message))}
	for _, b := range t.status.Blockers {
		line := "- " + step.Markdown(blocker.Describe(b))
		if b.Hint != "" {
			line += ". *" + step.Markdown(b.Hint) + "*"
		}
		lines = append(lines, line)
	}
	workflow.SetCurrentDetails(ctx, strings.Join(lines, "\n"))
}

// index sets search attributes. Setting one that the namespace lacks would stop the workflow for good.
func (t *tracker) index(ctx workflow.Context, updates ...temporal.SearchAttributeUpdate) {
	if t.searchable {
		_ = workflow.UpsertTypedSearchAttributes(ctx, updates...) // fails only for no updates or a reserved name
	}
}

// summarize lets lists show the recovery without a query.
func (t *tracker) summarize(ctx workflow.Context) {
	summary := t.status
	summary.Blockers, summary.Attempts, summary.KernelLog, summary.Work = []api.Blocker{}, nil, nil, api.Work{}
	_ = workflow.UpsertMemo(ctx, map[string]any{contract.MemoSummary: summary}) // a Status always encodes
}

// announce writes an event, and perhaps a notification, without waiting for either.
func (t *tracker) announce(ctx workflow.Context, notify contract.NotificationKind, e contract.Event) {
	e.Key, e.Serial = t.owner.Run+" "+e.Key, workflow.Now(ctx).UnixMilli()
	input := contract.Announcement{Owner: t.owner, Event: e, Notify: notify}
	if notify != "" {
		input.Work = new(t.status.Work)
	}
	workflow.Go(step.Uncancelled(ctx), func(ctx workflow.Context) {
		if !step.TryLocal(ctx, e.Reason, step.Cluster.Announce, input, nil) {
			step.Start(ctx, step.OnCluster(e.Reason, time.Minute), step.Cluster.Announce, input)
		}
	})
}

func (t *tracker) log(ctx workflow.Context) log.Logger {
	return log.With(workflow.GetLogger(ctx), "node", t.owner.Node)
}
