package starter

import (
	"encoding/csv"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/record"
)

// writeReportCSV writes one table, with one figure to a row.
func writeReportCSV(w io.Writer, r api.Report) error {
	rows := [][]string{{"section", "name", "node", "address", "measure", "value"}}
	addAt := func(section, name string, card api.Card, measure, value string) {
		rows = append(rows, []string{section, textCell(name), textCell(card.Node), textCell(card.Address), textCell(measure), value})
	}
	add := func(section, name, measure string, value float64) {
		addAt(section, name, api.Card{}, measure, strconv.FormatFloat(value, 'f', -1, 64))
	}
	addAt("report", "", api.Card{}, "since", textCell(r.Since.Format(time.RFC3339)))
	addAt("report", "", api.Card{}, "until", textCell(r.Until.Format(time.RFC3339)))
	addAt("report", "", api.Card{}, "incomplete", yesOrNo(r.Incomplete))
	add("report", "", "recoveries", float64(r.Recoveries))
	for _, t := range r.ByCause {
		add("cause", t.Name, "recoveries", float64(t.Recoveries))
		for _, outcome := range slices.Sorted(maps.Keys(t.Outcomes)) {
			add("cause", t.Name, outcome, float64(t.Outcomes[outcome]))
		}
	}
	for _, t := range r.ByOutcome {
		add("outcome", t.Name, "recoveries", float64(t.Recoveries))
	}
	for _, t := range r.TimeToRecover {
		add("phase", t.Phase, "medianSeconds", t.MedianSeconds)
		add("phase", t.Phase, "worstSeconds", t.WorstSeconds)
	}
	add("outOfService", "Total", "gpuHours", r.GPUHours.Total)
	add("outOfService", "Recovering", "gpuHours", r.GPUHours.Recovering)
	add("outOfService", "Quarantined", "gpuHours", r.GPUHours.Quarantined)
	for _, g := range r.WorstGPUs {
		name := record.Label(g.Card)
		addAt("gpu", name, g.Card, "recoveries", strconv.Itoa(g.Recoveries))
		addAt("gpu", name, g.Card, "faults", strconv.Itoa(g.Faults))
		addAt("gpu", name, g.Card, "quarantines", strconv.Itoa(g.Quarantines))
		addAt("gpu", name, g.Card, "repeatOffender", yesOrNo(g.RepeatOffender))
	}
	if r.Shadow != nil {
		rows = append(rows, shadowReportRows(*r.Shadow)...)
	}
	for _, note := range r.Notes {
		addAt("note", "", api.Card{}, "text", textCell(note))
	}
	return csv.NewWriter(w).WriteAll(rows)
}

func yesOrNo(is bool) string {
	if is {
		return "yes"
	}
	return "no"
}

const months = `(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)`

var (
	// notText is what a spreadsheet may take for a formula, a number, a time, a date or a truth value.
	notText = regexp.MustCompile(`(?i)^(\PL|(true|false)$|` + months + `[-/., ]*\d[-/., \d]*$)`)
	// splitFormula would begin a cell where the spreadsheet splits at semicolons.
	splitFormula = regexp.MustCompile(`;([ "]*[-=+@])`)
)

// textCell puts an apostrophe before what a spreadsheet would not leave as text.
func textCell(untrusted string) string {
	cell := splitFormula.ReplaceAllString(sanitize(untrusted), ";'$1")
	if notText.MatchString(cell) {
		return "'" + cell
	}
	return cell
}
