package starter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

func listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List recoveries: the running ones, then the latest", Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  gpu-recovery list --since 24h --pool training -o wide\n  gpu-recovery list -l topology.kubernetes.io/zone=a --watch",
	}
	f, flags := filter{shadows: true}, cmd.Flags()
	flags.BoolVar(&f.openOnly, "running", false, "only the running ones")
	flags.IntVar(&f.limit, "limit", 50, "how many; 0 for all")
	flags.StringVar(&f.pool, "pool", "", "only those of this pool")
	flags.StringVarP(&f.selector, "selector", "l", "", "only those of the nodes that match this label selector, as kubectl takes it")
	since := flags.String("since", "", "only those that run or have ended within this time, such as 24h or 30d")
	watch := flags.BoolP("watch", "w", false, "go on, and print each recovery again when it changes")
	_ = cmd.RegisterFlagCompletionFunc("pool", completePools)
	completeFlag(cmd, "selector")
	completeFlag(cmd, "since", "1h", "24h", "7d", "30d")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := readListFlags(cmd, &f, *since); err != nil {
			return err
		}
		return connected(func(cmd *cobra.Command, r remote, _ []string) error {
			statuses, err := r.selectStatuses(cmd.Context(), &f)
			if err == nil && len(statuses) == 0 {
				err = r.explainEmpty(cmd, f)
			}
			switch {
			case err != nil:
				return err
			case *watch:
				return r.watch(cmd, f, statuses)
			}
			r.markIfNoWorker(cmd, statuses)
			return emit(cmd, statuses, table(listRows(statuses, wantsWide(cmd), time.Now())...))
		})(cmd, args)
	}
	return cmd
}

func readListFlags(cmd *cobra.Command, f *filter, since string) error {
	if f.limit < 0 {
		return fmt.Errorf("--limit %d: want 0 or more", f.limit)
	}
	if cmd.Flags().Changed("since") {
		span, err := parseSpan(since)
		if err != nil {
			return fmt.Errorf("--since: %w", err)
		}
		f.since = time.Now().Add(-span)
	}
	// A pool's name is a label's value, so it needs no quoting in a query.
	if f.pool = text.Fold(f.pool); cmd.Flags().Changed("pool") && (f.pool == "" || len(validation.IsValidLabelValue(f.pool)) > 0) {
		return fmt.Errorf("--pool: %.64q is not a pool's name", f.pool)
	}
	f.selector = strings.TrimSpace(f.selector)
	if _, err := labels.Parse(f.selector); err != nil {
		return fmt.Errorf("--selector: %.64q is not a label selector: %w", f.selector, err)
	}
	return nil
}

// selectStatuses is statuses, after it has had the filter's selector turned into nodes.
func (r remote) selectStatuses(ctx context.Context, f *filter) ([]api.Status, error) {
	if f.selector != "" {
		var nodes []string
		if err := r.ask(ctx, contract.QueryNodeNames, contract.Question{Selector: f.selector}, &nodes, nil); err != nil {
			return nil, fmt.Errorf("--selector: only a worker knows the nodes' labels, and %w", err)
		}
		if f.nodes = sets.New(nodes...); len(nodes) == 0 {
			return []api.Status{}, nil
		}
	}
	return r.statuses(ctx, *f)
}

// explainEmpty tells a typing error from a quiet fleet. A pool that has left the policy counts while it has recoveries.
func (r remote) explainEmpty(cmd *cobra.Command, f filter) error {
	if f.selector != "" && len(f.nodes) == 0 {
		cmd.PrintErrf("No managed node matches %.64q.\n", f.selector)
	}
	if f.pool == "" {
		return nil
	}
	var pools []string
	switch err := r.ask(cmd.Context(), contract.QueryPoolNames, contract.Question{}, &pools, nil); {
	case errors.Is(err, errNoWorker), errors.Is(err, errOldWorker):
		cmd.PrintErrf("Whether there is a pool %s is not known.\n", f.pool)
		return nil
	case err != nil || slices.Contains(pools, f.pool):
		return err
	}
	if past, err := r.list(cmd.Context(), filter{pool: f.pool, shadows: true, limit: 1}); err != nil || slices.ContainsFunc(past, execution.hasPool) {
		return err
	}
	return fmt.Errorf("there is no pool %q; the pools are %s", f.pool, strings.Join(pools, ", "))
}

// statuses asks the open recoveries, and reads the closed ones from their memos.
func (r remote) statuses(ctx context.Context, f filter) ([]api.Status, error) {
	found, err := r.list(ctx, f)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*queryTimeout)
	defer cancel()
	statuses := make([]api.Status, len(found))
	var queries errgroup.Group
	queries.SetLimit(16)
	for i, e := range found {
		if statuses[i] = e.summary(); e.open() {
			queries.Go(func() error {
				statuses[i] = r.status(ctx, e)
				return nil
			})
		}
	}
	err = queries.Wait()
	statuses = slices.DeleteFunc(statuses, func(s api.Status) bool { return f.pool != "" && s.Pool != f.pool })
	if f.limit > 0 {
		statuses = statuses[:min(len(statuses), f.limit)]
	}
	return statuses, err
}

// markIfNoWorker says so on standard error, and in each status for those who read JSON.
func (r remote) markIfNoWorker(cmd *cobra.Command, statuses []api.Status) {
	missing := r.warnIfNoWorker(cmd)
	for i := range statuses {
		statuses[i].NoWorker = missing
	}
}

// listRows begins with the heading.
func listRows(statuses []api.Status, wide bool, now time.Time) [][]string {
	rows := [][]string{{"WORKFLOW", "NODE", "GPUS", "PHASE", "ELAPSED", "BLOCKED BY"}}
	if wide {
		rows[0] = append(rows[0], "POOL", "METHOD", "RULE", "STARTED", "REASON")
	}
	for _, s := range statuses {
		var first string
		if len(s.Blockers) > 0 {
			if first = fmt.Sprintf("%s %s", s.Blockers[0].Kind, text.Line(s.Blockers[0].Name, 60)); s.Blockers[0].Kind == api.BlockerWorker {
				first = errNoWorker.Error()
			}
		}
		row := []string{s.WorkflowID, s.Node, gpusText(s.GPUs, wide), phaseText(s), elapsed(s, now), first}
		if wide {
			row = append(row, s.Pool, string(s.Method), s.Rule, s.StartedAt.UTC().Format(time.RFC3339), s.Reason)
		}
		rows = append(rows, row)
	}
	return rows
}

func gpusText(gpus []string, wide bool) string {
	if wide {
		return strings.Join(gpus, ",")
	}
	return text.List(gpus, 2)
}
