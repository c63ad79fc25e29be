package workflows

import (
	"fmt"
	"regexp"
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

func (r *recovery) log(ctx workflow.Context) log.Logger {
	return log.With(workflow.GetLogger(ctx), "node", r.status.Node)
}

func (r *recovery) indexNode(ctx workflow.Context) {
	r.index(ctx,
		temporal.NewSearchAttributeKeyKeyword(api.SearchNode).ValueSet(r.status.Node),
		temporal.NewSearchAttributeKeyKeyword(api.SearchPool).ValueSet(r.status.Pool))
}
