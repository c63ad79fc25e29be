package report

import (
	"cmp"
	"slices"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// noOutcome is that of a shadow run that is open, or was stopped.
const noOutcome = "Unknown"

// shadows sums up the shadow runs, and is nil without any.
func (in Input) shadows() *api.ShadowReport {
	var report api.ShadowReport
	var entries []api.RecordEntry
	for _, s := range in.Shadows {
		if s.Shadow == nil || !in.covers(s.StartedAt, s.EndedAt) {
			continue
		}
		report.Runs = append(report.Runs, api.ShadowRun{
			WorkflowID: s.WorkflowID, Node: s.Node, GPUs: s.GPUs, Rule: s.Rule, Pool: s.Pool, Reason: s.Reason, StartedAt: s.StartedAt, Shadow: *s.Shadow,
		})
		entries = append(entries, api.RecordEntry{Rule: s.Rule, Outcome: cmp.Or(string(s.Shadow.Outcome), noOutcome)})
		if report.WouldEvict += s.Shadow.Evictions; len(s.Shadow.Blockers) > 0 {
			report.WouldBlock++
		}
		if s.Shadow.Outcome == api.WouldQuarantine {
			report.WouldQuarantine++
		}
	}
	if len(entries) == 0 {
		return nil
	}
	slices.SortStableFunc(report.Runs, func(a, b api.ShadowRun) int { return b.StartedAt.Compare(a.StartedAt) })
	report.ByCause = tally(entries, causeOf)
	return &report
}
