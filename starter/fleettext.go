package starter

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// screen is the room that the fleet's page has.
type screen struct{ width, height int }

func screenOf(cmd *cobra.Command) screen {
	if wantsWide(cmd) {
		return screen{math.MaxInt32, math.MaxInt32} // no node shares an entry, and no line is cut
	}
	if file, ok := cmd.OutOrStdout().(*os.File); ok {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			return screen{max(width, 80), max(height, 24) - 1} // the prompt takes a line
		}
	}
	return screen{120, 30}
}

// urgency puts first what needs a person, and last what is already in other hands.
func urgency(n api.NodeStatus) int {
	blocked := func(kind api.BlockerKind) bool {
		return slices.ContainsFunc(n.Blockers, func(b api.Blocker) bool { return b.Kind == kind })
	}
	return slices.Index([]bool{
		n.State == api.StateRecovering && len(n.Blockers) > 0,
		blocked(api.BlockerApproval),
		n.State == api.StateSuspect && blocked(api.BlockerRecovery),
		n.State == api.StateQuarantined,
		n.Soft,
		n.State == api.StateSuspect,
		n.State == api.StateInService,
		n.State == api.StateRecovering,
		true,
	}, true)
}

func byUrgency(a, b api.NodeStatus) int {
	return cmp.Or(cmp.Compare(urgency(a), urgency(b)), a.Since.Compare(b.Since), cmp.Compare(a.Node, b.Node))
}

// stateText is the state, with what qualifies it.
func stateText(n api.NodeStatus) string {
	var notes []string
	for note, applies := range map[string]bool{"deleted": n.Deleted, "devices": n.DevicesOnly, "soft": n.Soft, "waiting": n.Waiting} {
		if applies {
			notes = append(notes, note)
		}
	}
	if n.State == api.StateRecovering && n.Phase != "" {
		notes = append(notes, string(n.Phase))
	}
	if slices.Sort(notes); len(notes) == 0 {
		return string(n.State)
	}
	return fmt.Sprintf("%s (%s)", n.State, strings.Join(notes, ", "))
}

// age is as exact as someone on call cares for.
func age(since, now time.Time) string {
	switch d := max(0, now.Sub(since)); {
	case since.IsZero():
		return ""
	case d >= 48*time.Hour:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	case d >= 10*time.Minute:
		return text.Duration(d.Truncate(time.Minute))
	default:
		return text.Duration(d.Truncate(time.Second))
	}
}

var numbers = regexp.MustCompile(`[0-9a-f]*[0-9][0-9a-f]*`)

func firstBlocker(n api.NodeStatus) api.Blocker {
	if len(n.Blockers) == 0 {
		return api.Blocker{}
	}
	return n.Blockers[0]
}

func anonymous(n api.NodeStatus, s string) string { return strings.ReplaceAll(s, n.Node, "NODE") }

func blockerOf(n api.NodeStatus) string { return anonymous(n, blocker.Describe(firstBlocker(n))) }
func reasonOf(n api.NodeStatus) string  { return anonymous(n, n.Reason) }

// likenesses say which nodes share an entry, from the strictest on. The page takes the first with which it fits.
var likenesses = []func(api.NodeStatus) string{
	func(n api.NodeStatus) string { return n.Node },
	func(n api.NodeStatus) string { return stateText(n) + reasonOf(n) + blockerOf(n) },
	func(n api.NodeStatus) string {
		return stateText(n) + numbers.ReplaceAllString(reasonOf(n)+blockerOf(n), "")
	},
	func(n api.NodeStatus) string { return stateText(n) + numbers.ReplaceAllString(blockerOf(n), "") },
	func(n api.NodeStatus) string { return stateText(n) + string(firstBlocker(n).Kind) },
	func(n api.NodeStatus) string { return fmt.Sprint(urgency(n)) + string(n.State) },
	func(n api.NodeStatus) string { return string(n.State) },
}

// entry is nodes that are alike, the most urgent first.
type entry []api.NodeStatus

func group(nodes []api.NodeStatus, likeness func(api.NodeStatus) string) (entries []entry, height int) {
	index := map[string]int{}
	for _, node := range nodes {
		key := likeness(node)
		if _, found := index[key]; !found {
			index[key], entries = len(entries), append(entries, nil)
		}
		entries[index[key]] = append(entries[index[key]], node)
	}
	for _, e := range entries {
		height += 1 + min(len(e)-1, 1) + min(len(e[0].Blockers), 1)
	}
	return entries, height
}

// others counts what the first node's text does not stand for.
func (e entry) others(textOf func(api.NodeStatus) string) string {
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(text.Map(e, textOf))))); distinct > 1 {
		return fmt.Sprintf(" (+%d others)", distinct-1)
	}
	return ""
}

func (e entry) row(now time.Time) []string {
	name, state, since := e[0].Node, stateText(e[0]), e[0].Since
	if len(e) > 1 {
		name = fmt.Sprint(len(e), " nodes")
	}
	if e.others(stateText) != "" {
		state = string(e[0].State)
	}
	for _, node := range e {
		if since.IsZero() || !node.Since.IsZero() && node.Since.Before(since) {
			since = node.Since
		}
	}
	return []string{name, state, age(since, now), e[0].Reason}
}

// names fills at most so many lines, and counts the nodes that are left.
func (e entry) names(lines, width int) (filled []string) {
	const more = len(" and 99999 more")
	line := ""
	for i, node := range e {
		last := len(filled) == lines-1
		switch length := len(line) + 1 + len(node.Node); {
		case line != "" && last && length > width-more:
			return append(filled, fmt.Sprintf("%s and %d more", line, len(e)-i))
		case line != "" && length > width:
			filled, line = append(filled, line), ""
		}
		line = cmp.Or(line, " ") + " " + node.Node
	}
	return append(filled, line)
}

// fit cuts a line so that it ends with the suffix within the width.
func fit(line, suffix string, width int) string {
	if runes, room := []rune(line), width-len(suffix); len(runes) > room {
		line = string(runes[:room-len("...")]) + "..."
	}
	return line + suffix
}

// wrap is fit over at most so many lines.
func wrap(line, suffix string, lines, width int) []string {
	const indent = "    "
	if runes := []rune(line); lines > 1 && len(runes)+len(suffix) > width {
		if at := strings.LastIndex(string(runes[:min(len(runes), width)]), " "); at > len(indent) {
			return append([]string{strings.TrimRight(line[:at], " ")}, wrap(indent+line[at+1:], suffix, lines-1, width)...)
		}
	}
	return []string{fit(line, suffix, width)}
}

// fleetText takes the nodes in the order of their urgency.
func fleetText(fleet api.Fleet, s screen, now time.Time) string {
	lines := fleetHeader(fleet, s.width)
	if len(fleet.Nodes) == 0 {
		return strings.Join(lines, "\n") + "\n"
	}
	const frame = 3 // a blank line, the table's heading, and the last line
	room := s.height - len(lines) - frame
	var entries []entry
	var height int
	for _, likeness := range likenesses {
		if entries, height = group(fleet.Nodes, likeness); height <= room {
			break
		}
	}
	rows := [][]string{{"NODE", "STATE", "SINCE", "WHY"}}
	for _, e := range entries {
		rows = append(rows, e.row(now))
	}
	aligned := strings.Split(table(rows...), "\n")
	lines = append(lines, "", aligned[0])
	spare := max(0, room-height)
	// The lines that are left go to the most urgent, at most two more for each text.
	add := func(fill func(lines int) []string) {
		filled := fill(1 + min(spare, 2))
		lines, spare = append(lines, filled...), spare-(len(filled)-1)
	}
	for i, e := range entries {
		add(func(n int) []string { return wrap(aligned[i+1], e.others(reasonOf), n, s.width) })
		if len(e[0].Blockers) > 0 {
			add(func(n int) []string {
				return wrap("  blocked by "+sanitize(blocker.Describe(e[0].Blockers[0])), e.others(blockerOf), n, s.width)
			})
		}
		if len(e) > 1 {
			add(func(n int) []string { return e.names(n, s.width) })
		}
	}
	lines = append(lines, "What to do: gpu-recovery status NODE. All in full: gpu-recovery status -o json")
	return strings.Join(lines, "\n") + "\n"
}

func fleetHeader(fleet api.Fleet, width int) []string {
	counts := map[string]int{}
	for _, node := range fleet.Nodes {
		if counts[string(node.State)]++; node.Waiting {
			counts["waiting"]++
		}
	}
	var parts []string
	for _, word := range []api.NodeState{api.StateSuspect, "waiting", api.StateRecovering, api.StateQuarantined, api.StateHandedOver} {
		if count := counts[string(word)]; count > 0 {
			parts = append(parts, fmt.Sprint(count, " ", word))
		}
	}
	lines := []string{fmt.Sprintf("%d node(s): %s", fleet.Managed, cmp.Or(strings.Join(parts, ", "), "all in service"))}
	if len(fleet.Warnings) > 0 {
		lines = append(lines, fit("Warning: "+sanitize(strings.Join(fleet.Warnings, ". ")), "", width))
	}
	poolsInFull := 3
	if len(fleet.PausedPools) > poolsInFull {
		poolsInFull = 1
	}
	for _, pool := range fleet.PausedPools[:min(len(fleet.PausedPools), poolsInFull)] {
		lines = append(lines, fit(sanitize(fmt.Sprintf("Pool %s is paused: %s. To go on: gpu-recovery pool resume %[1]s", pool.Name, pool.Reason)), "", width))
	}
	if len(fleet.PausedPools) > poolsInFull {
		names := text.Map(fleet.PausedPools[poolsInFull:], func(p api.PausedPool) string { return p.Name })
		lines = append(lines, wrap(sanitize(fmt.Sprintf("%d more are paused: %s", len(names), strings.Join(names, ", "))), "", 2, width)...)
	}
	return lines
}
