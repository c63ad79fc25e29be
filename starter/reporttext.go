package starter

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/record"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const (
	barWidth = 20
	// rowsShown keeps a section on the screen. JSON and CSV have every row.
	rowsShown = 12
)

func reportText(r api.Report) string {
	parts := []string{fmt.Sprintf("Recoveries from %s to %s: %d\n", r.Since.Format(time.RFC3339), r.Until.Format(time.RFC3339), r.Recoveries)}
	if r.Recoveries > 0 {
		parts = append(parts, tallyChart("CAUSE", r.ByCause), tallyChart("OUTCOME", r.ByOutcome))
	}
	if len(r.TimeToRecover) > 0 {
		parts = append(parts, phaseChart(r.TimeToRecover))
	}
	hours := r.GPUHours
	parts = append(parts, chart([]string{"GPU-HOURS OUT OF SERVICE", "HOURS"}, []chartRow{
		{[]string{"Total", hoursText(hours.Total)}, hours.Total, ""},
		{[]string{"Recovering", hoursText(hours.Recovering)}, hours.Recovering, ""},
		{[]string{"Quarantined", hoursText(hours.Quarantined)}, hours.Quarantined, ""},
	}))
	if len(r.WorstGPUs) > 0 {
		parts = append(parts, worstChart(r.WorstGPUs))
	}
	if r.Shadow != nil {
		parts = append(parts, shadowReportText(*r.Shadow)...)
	}
	title := "Notes"
	if r.Incomplete {
		title = "This report may be incomplete"
	}
	if notes := section(title, r.Notes); notes != "" {
		parts = append(parts, notes)
	}
	return strings.Join(parts, "\n")
}

func tallyChart(title string, tallies []api.Tally) string {
	return chart([]string{title, "RECOVERIES"}, tallyRows(tallies))
}

func tallyRows(tallies []api.Tally) []chartRow {
	var rows []chartRow
	for _, t := range tallies {
		outcomes := text.Map(slices.Sorted(maps.Keys(t.Outcomes)), func(outcome string) string { return fmt.Sprint(t.Outcomes[outcome], " ", outcome) })
		rows = append(rows, chartRow{[]string{t.Name, strconv.Itoa(t.Recoveries)}, float64(t.Recoveries), strings.Join(outcomes, ", ")})
	}
	return rows
}

func phaseChart(times []api.PhaseTime) string {
	var rows []chartRow
	for _, t := range times {
		rows = append(rows, chartRow{[]string{t.Phase, secondsText(t.MedianSeconds), secondsText(t.WorstSeconds)}, t.MedianSeconds, ""})
	}
	return chart([]string{"TIME TO RECOVER", "MEDIAN", "WORST"}, rows)
}

func worstChart(gpus []api.GPUTally) string {
	var rows []chartRow
	for _, g := range gpus {
		row := chartRow{value: float64(g.Recoveries), cells: []string{
			record.Label(g.Card), g.Node, g.Address, strconv.Itoa(g.Faults), strconv.Itoa(g.Quarantines), strconv.Itoa(g.Recoveries),
		}}
		if g.RepeatOffender {
			row.remark = "repeat offender"
		}
		rows = append(rows, row)
	}
	return chart([]string{"WORST GPUS", "NODE", "ADDRESS", "FAULTS", "QUARANTINES", "RECOVERIES"}, rows)
}

// chartRow is drawn as its cells, a bar for its value, and its remark.
type chartRow struct {
	cells  []string
	value  float64
	remark string
}

func chart(header []string, rows []chartRow) string {
	shown, longest := rows[:min(len(rows), rowsShown)], 0.0
	cells := [][]string{header}
	for _, row := range shown {
		cells, longest = append(cells, row.cells), max(longest, row.value)
	}
	lines := strings.Split(strings.TrimSuffix(table(cells...), "\n"), "\n")
	width := 0
	for _, line := range lines {
		width = max(width, len([]rune(line)))
	}
	for i, row := range shown {
		var bar string
		if row.value > 0 {
			bar = strings.Repeat("█", max(1, int(math.Round(barWidth*row.value/longest))))
		}
		lines[i+1] = strings.TrimRight(fmt.Sprintf("%-*s  %-*s  %s", width, lines[i+1], barWidth, bar, sanitize(row.remark)), " ")
	}
	if more := len(rows) - len(shown); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more, which -o json and -o csv list", more))
	}
	return strings.Join(lines, "\n") + "\n"
}

func secondsText(seconds float64) string {
	d, unit := time.Duration(seconds*float64(time.Second)), time.Second
	if d < 10*time.Second {
		unit = 10 * time.Millisecond
	}
	return text.Duration(d.Round(unit))
}

// hoursText does not show a short outage as none.
func hoursText(hours float64) string {
	if hours > 0 && hours < 0.1 {
		return strconv.FormatFloat(max(hours, 0.0001), 'f', 4, 64)
	}
	return strconv.FormatFloat(hours, 'f', 1, 64)
}
