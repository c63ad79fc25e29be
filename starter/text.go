package starter

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// sanitize removes control characters from untrusted text, so that it cannot control the terminal.
func sanitize(untrusted string) string { return text.Line(untrusted, 4000) }

func table(rows ...[]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(sanitize(cell), "-")
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t")) // a Builder cannot fail
	}
	_ = columns.Flush()
	return text.String()
}

// fields is a table of names and values, without those that are empty.
func fields(pairs ...string) string {
	var rows [][]string
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			rows = append(rows, []string{pairs[i] + ":", pairs[i+1]})
		}
	}
	return table(rows...)
}

func section(title string, lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString("  " + sanitize(line) + "\n")
	}
	if text.Len() == 0 {
		return ""
	}
	return title + ":\n" + text.String()
}

func elapsed(status api.Status, now time.Time) string {
	return text.Duration(max(0, cmp.Or(status.EndedAt, now).Sub(status.StartedAt)).Round(time.Second))
}

func blockersText(blockers []api.Blocker) string {
	var text strings.Builder
	for _, b := range blockers {
		text.WriteString("  " + sanitize(blocker.Describe(b)) + "\n")
		if b.Hint != "" {
			text.WriteString("    " + sanitize(b.Hint) + "\n")
		}
	}
	return text.String()
}

func statusText(s api.Status, now time.Time) string {
	var pods, alsoAffected string
	if s.PodsLeft > 0 {
		pods = strconv.Itoa(s.PodsLeft)
	}
	if len(s.Affected) > len(s.GPUs) {
		alsoAffected = strings.Join(s.Affected, ", ")
	}
	text := fields("Workflow", s.WorkflowID, "Node", s.Node, "GPUs", strings.Join(s.GPUs, ", "), "Affected", alsoAffected,
		"Method", string(s.Method), "Reason", s.Reason, "Phase", phaseText(s), "Elapsed", elapsed(s, now),
		"Drain timeout", s.DrainTimeout, "Pods left", pods, "Message", s.Message)
	if len(s.Blockers) > 0 {
		text += "Blocked by:\n" + blockersText(s.Blockers)
	}
	return text + shadowText(s) + actionsText(s.Actions) + workText(s, now) + attemptsText(s.Attempts) + section("Kernel log", s.KernelLog)
}

// workText lets the workloads' times run on only while they may still be running.
func workText(s api.Status, now time.Time) string {
	if slices.Contains([]api.Phase{api.PhaseInspecting, api.PhaseQueued, api.PhaseAwaitingApproval, api.PhaseDraining}, s.Phase) {
		s.Work = contract.Aged(s.Work, now)
	}
	return section("Workloads, as counted at "+s.WorkloadsAt.UTC().Format(time.RFC3339), contract.WorkLines(s.Work))
}

func attemptsText(attempts []api.Attempt) string {
	var text strings.Builder
	for i, attempt := range attempts {
		var lines []string
		if attempt.Output != "" {
			lines = strings.Split(strings.TrimSpace(attempt.Output), "\n")
		}
		for _, check := range attempt.Checks {
			verdict := map[bool]string{true: "passed", false: "FAILED"}[check.Passed]
			lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s %s %s: %s", verdict, check.GPU, check.Name, check.Detail), ": "))
		}
		title := fmt.Sprintf("Attempt %d, %s, %s", i+1, sanitize(string(attempt.Method)), sanitize(string(attempt.Outcome)))
		text.WriteString(cmp.Or(section(title, lines), title+"\n"))
	}
	return text.String()
}

func historyText(statuses []api.Status, wide bool, now time.Time) string {
	rows := [][]string{{"STARTED", "GPUS", "METHOD", "OUTCOME", "DURATION", "WORKFLOW", "CAUSE"}}
	for _, s := range statuses {
		cause := s.Reason
		if !wide {
			cause = text.Line(cause, 80)
		}
		rows = append(rows, []string{
			s.StartedAt.UTC().Format(time.RFC3339), gpusText(s.GPUs, wide), string(s.Method), phaseText(s), elapsed(s, now), s.WorkflowID, cause,
		})
	}
	return table(rows...)
}

func planText(p api.Plan) string {
	stay := text.Map(p.Stay, func(s api.Staying) string { return s.Pod + ": " + s.Reason })
	lost := text.Map(p.Warnings, func(l api.Loss) string { return l.Pod + ": " + l.Reason })
	text := fields("Node", p.Node, "GPUs", strings.Join(p.GPUs, ", "), "Affected", strings.Join(p.Affected, ", "),
		"Methods", strings.Join(gpu.Strings(p.Methods), ", then "), "Scope", string(p.Scope), "Drain timeout", p.DrainTimeout) +
		cmp.Or(section("Would evict", p.Evict), "No pod would be evicted.\n") + section("Workloads", contract.WorkLines(p.Work)) +
		section("Warning, would be lost for good", lost) + section("Would stay", stay) + section("Would pause", p.Pause) +
		section("Would stop and bring back", p.Stop)
	if len(p.Blockers) == 0 {
		return text + "Nothing would block.\n"
	}
	return text + "Would block:\n" + blockersText(p.Blockers)
}
