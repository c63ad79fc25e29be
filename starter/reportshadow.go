package starter

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/shadow"
)

func shadowReportText(r api.ShadowReport) []string {
	var rows []chartRow
	for _, run := range r.Runs {
		rows = append(rows, chartRow{cells: []string{run.WorkflowID, run.Node, shadow.Summary(run.Shadow)}})
	}
	return []string{
		fmt.Sprintf("Shadow runs, which changed nothing and are not counted above: %d\n", len(r.Runs)) + fields(
			"Pods that would have been evicted", strconv.Itoa(r.WouldEvict),
			"Runs that would have been blocked", strconv.Itoa(r.WouldBlock),
			"Runs that would have quarantined", strconv.Itoa(r.WouldQuarantine)),
		chart([]string{"SHADOW CAUSE", "RUNS"}, tallyRows(r.ByCause)),
		chart([]string{"SHADOW RUN", "NODE", "OUTCOME"}, rows),
	}
}

// shadowReportRows are for writeReportCSV. Every section's name begins with "shadow".
func shadowReportRows(r api.ShadowReport) (rows [][]string) {
	add := func(section, name, node, measure, value string) {
		rows = append(rows, []string{section, textCell(name), textCell(node), "", measure, value})
	}
	add("shadow", "", "", "runs", strconv.Itoa(len(r.Runs)))
	add("shadow", "", "", "wouldEvict", strconv.Itoa(r.WouldEvict))
	add("shadow", "", "", "wouldBlock", strconv.Itoa(r.WouldBlock))
	add("shadow", "", "", "wouldQuarantine", strconv.Itoa(r.WouldQuarantine))
	for _, t := range r.ByCause {
		add("shadowCause", t.Name, "", "runs", strconv.Itoa(t.Recoveries))
		for _, outcome := range slices.Sorted(maps.Keys(t.Outcomes)) {
			add("shadowCause", t.Name, "", textCell(outcome), strconv.Itoa(t.Outcomes[outcome]))
		}
	}
	for _, run := range r.Runs {
		addRun := func(measure, value string) { add("shadowRun", run.WorkflowID, run.Node, measure, value) }
		addRun("startedAt", textCell(run.StartedAt.UTC().Format(time.RFC3339)))
		addRun("outcome", textCell(cmp.Or(string(run.Outcome), "Unknown")))
		addRun("evictions", strconv.Itoa(run.Evictions))
		for _, pod := range run.Evict {
			addRun("wouldEvict", textCell(pod))
		}
		for _, b := range run.Blockers {
			addRun("blockedBy", textCell(blocker.Describe(b)))
		}
		if run.Why != "" {
			addRun("why", textCell(run.Why))
		}
	}
	return rows
}
