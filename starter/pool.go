package starter

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

func poolCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pool", Short: "See, pause and resume pools of nodes", Args: cobra.NoArgs, RunE: showHelp}
	cmd.AddCommand(
		&cobra.Command{Use: "status [NAME]", Short: "Say what is going on in a pool, or in all", Args: cobra.MaximumNArgs(1), ValidArgsFunction: completePools, RunE: connected(poolStatus)},
		poolSignalCommand(api.SignalPause, "Start no more recoveries in a pool; running ones go on"),
		poolSignalCommand(api.SignalResume, "End a pool's pause, and reset its breaker"),
	)
	return cmd
}

// noWorkerAnswer is the JSON of a command that fails for want of a worker.
type noWorkerAnswer struct {
	NoWorker bool   `json:"noWorker"`
	Error    string `json:"error"`
}

func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

func poolStatus(cmd *cobra.Command, r remote, args []string) error {
	var name string
	if len(args) > 0 {
		name = args[0]
	}
	pools, err := r.describePools(cmd.Context(), name)
	if err != nil {
		if errors.Is(err, errNoWorker) {
			_ = emit(cmd, noWorkerAnswer{true, err.Error()}, "") // the error matters more
		}
		return err
	}
	rows := [][]string{{"POOL", "NODES", "SLOTS", "REASON", "MESSAGE"}}
	for _, p := range pools {
		rows = append(rows, []string{p.Name, strconv.Itoa(p.Nodes), fmt.Sprintf("%d/%d", len(p.Recovering), p.MaxConcurrent), string(p.Reason), p.Message})
	}
	if name != "" {
		return emit(cmd, pools[0], table(rows...))
	}
	return emit(cmd, pools, table(rows...))
}

// describePools describes them all when the name is empty.
func (r remote) describePools(ctx context.Context, name string) (pools []api.PoolStatus, err error) {
	older := func() error { return r.runAndWait(ctx, api.PoolStatusWorkflow, "pool-status", name, &pools) }
	err = r.ask(ctx, contract.QueryPools, contract.Question{Pool: name}, &pools, older)
	return pools, err
}
