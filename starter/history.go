package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

func historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "history [NODE]", Short: "List a node's recoveries, or with --gpu show one GPU's record",
		Long: "List a node's recoveries, as far back as the Temporal namespace keeps closed workflows.\n\n" +
			"With --gpu, show that card's faults, recoveries, resets, quarantines and releases, on whatever node.\nA record is kept for good.",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: completeNodes,
	}
	limit := cmd.Flags().Int("limit", 50, "how many; 0 for all, which is the default with --gpu")
	id := cmd.Flags().String("gpu", "", "a UUID or a serial, or with NODE a PCI address")
	completeFlag(cmd, "gpu")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var node string
		if len(args) > 0 {
			if node, err = request.NodeName(args[0]); err != nil {
				return err
			}
		}
		if cmd.Flags().Changed("gpu") {
			if !cmd.Flags().Changed("limit") {
				*limit = 0
			}
			return showRecord(cmd, node, *id, *limit)
		}
		if node == "" {
			return errors.New("name a node, or a GPU with --gpu")
		}
		return connected(func(cmd *cobra.Command, r remote, _ []string) error {
			statuses, err := r.statuses(cmd.Context(), filter{node: node, shadows: true, limit: *limit})
			if err != nil {
				return err
			}
			if slices.ContainsFunc(statuses, func(s api.Status) bool { return s.NoWorker }) {
				r.markIfNoWorker(cmd, statuses)
			}
			return emit(cmd, statuses, historyText(statuses, wantsWide(cmd), time.Now()))
		})(cmd, args)
	}
	return cmd
}

func showRecord(cmd *cobra.Command, node, id string, limit int) error {
	name, err := parseCardName(id, node)
	if err != nil {
		return err
	}
	return connected(func(cmd *cobra.Command, r remote, _ []string) error {
		found, err := r.recordOf(cmd, node, name)
		if err != nil {
			return err
		}
		if extra := len(found.Entries) - limit; limit > 0 && extra > 0 {
			found.Entries, found.Dropped = found.Entries[extra:], found.Dropped+extra
		}
		return emit(cmd, found, recordText(found))
	})(cmd, nil)
}

// recordsOf returns the records of the cards that were last seen in a node, by address. It needs no worker.
func (r remote) recordsOf(ctx context.Context, node string) ([]api.GPURecord, error) {
	return r.recordsWhere(ctx, func(card api.Card) bool { return card.Node == node })
}

func (r remote) recordsWhere(ctx context.Context, wanted func(api.Card) bool) ([]api.GPURecord, error) {
	all, complete, err := temporalx.ListRecords(ctx, r)
	if err != nil {
		return nil, err
	}
	found, now := []api.GPURecord{}, time.Now()
	for _, one := range all {
		if wanted(one.Card) {
			found = append(found, one.View(now))
		}
	}
	if len(found) == 0 && !complete {
		return nil, fmt.Errorf("only the first %d records were searched; name the GPU by its UUID", temporalx.MaxScanned)
	}
	slices.SortStableFunc(found, func(a, b api.GPURecord) int { return cmp.Compare(a.Address, b.Address) })
	return found, nil
}
