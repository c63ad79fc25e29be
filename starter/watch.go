package starter

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/await"
)

const (
	watchEvery = 2 * time.Second
	// watchOverlap covers the lag of Temporal's list, and a clock that differs from Temporal's.
	watchOverlap = time.Minute
)

// watcher prints a recovery when it is new or has changed: as a row, or as one object of a stream.
type watcher struct {
	cmd *cobra.Command
	// shown has the last row of each workflow ID, without what only time changes.
	shown map[string]string
	// widths only grow, so that the rows of different rounds line up.
	widths   []int
	noWorker bool
}

// watch goes on from a first list until it is interrupted. It outlasts Temporal's and the workers' outages.
func (r remote) watch(cmd *cobra.Command, f filter, first []api.Status) error {
	ctx, w := cmd.Context(), watcher{cmd: cmd, shown: map[string]string{}}
	began := time.Now()
	w.noteWorker(r, first)
	if err := w.print(first); err != nil {
		return err
	}
	// From here on it looks at all that runs or has just ended, so that each one's end is shown.
	f.openOnly, f.limit, f.since = false, 0, began.Add(-watchOverlap)
	for failing := false; await.Sleep(ctx, watchEvery) == nil; {
		r, now := r.afresh(ctx), time.Now()
		statuses, err := r.selectStatuses(ctx, &f)
		if errors.Is(err, errNoWorker) {
			statuses, err = r.statuses(ctx, f) // with the nodes that matched last
		}
		if ctx.Err() != nil {
			break
		}
		if err != nil && !failing {
			cmd.PrintErrf("Warning: %v. Still trying.\n", err)
		}
		if failing = err != nil; failing {
			continue
		}
		f.since = now.Add(-watchOverlap)
		statuses = slices.DeleteFunc(statuses, func(s api.Status) bool {
			return w.shown[s.WorkflowID] == "" && s.Phase.Final() && s.EndedAt.Before(began)
		})
		slices.Reverse(statuses) // the oldest first, as in a log
		w.noteWorker(r, statuses)
		if err := w.print(statuses); err != nil {
			return err
		}
	}
	return nil //nolint:nilerr // an interrupt is how a watch ends
}

func (w *watcher) noteWorker(r remote, statuses []api.Status) {
	missing := r.missingWorker() != nil
	if missing && !w.noWorker {
		r.warnIfNoWorker(w.cmd)
	} else if !missing && w.noWorker && w.cmd.Context().Err() == nil {
		w.cmd.PrintErrln("A worker answers again.")
	}
	w.noWorker = missing
	for i := range statuses {
		statuses[i].NoWorker = missing
	}
}

func (w *watcher) print(statuses []api.Status) error {
	changed := w.changed(statuses)
	if wantsJSON(w.cmd) {
		for _, s := range changed {
			if err := emit(w.cmd, s, ""); err != nil {
				return err
			}
		}
		return nil
	}
	rows := listRows(changed, wantsWide(w.cmd), time.Now())
	if w.widths != nil {
		rows = rows[1:]
	}
	return emit(w.cmd, nil, w.align(rows))
}

// changed goes by the latest run of a workflow ID that was used again.
func (w *watcher) changed(statuses []api.Status) (changed []api.Status) {
	latest := map[string]time.Time{}
	for _, s := range statuses {
		if s.StartedAt.After(latest[s.WorkflowID]) {
			latest[s.WorkflowID] = s.StartedAt
		}
	}
	for _, s := range statuses {
		if !s.StartedAt.Equal(latest[s.WorkflowID]) {
			continue
		}
		timeless := s
		timeless.StartedAt, timeless.EndedAt = time.Time{}, time.Time{}
		if row := fmt.Sprint(listRows([]api.Status{timeless}, false, time.Time{})[1], s.EndedAt.Unix()); row != w.shown[s.WorkflowID] {
			w.shown[s.WorkflowID], changed = row, append(changed, s)
		}
	}
	return changed
}

func (w *watcher) align(rows [][]string) string {
	for _, row := range rows {
		if w.widths == nil {
			w.widths = make([]int, len(row))
		}
		for i, cell := range row {
			row[i] = cmp.Or(sanitize(cell), "-")
			w.widths[i] = max(w.widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	var out strings.Builder
	for _, row := range rows {
		for i, cell := range row[:len(row)-1] {
			fmt.Fprintf(&out, "%-*s  ", w.widths[i], cell)
		}
		out.WriteString(row[len(row)-1] + "\n")
	}
	return out.String()
}
