package starter

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

func poolSignalCommand(signal, short string) *cobra.Command {
	return &cobra.Command{
		Use: signal + " NAME", Short: short, Args: cobra.ExactArgs(1),
		RunE: connected(func(cmd *cobra.Command, r remote, args []string) error {
			// Only a worker has the policy. A mistyped name must not pause a pool that does not exist.
			var pools []api.PoolStatus
			if err := r.runAndWait(cmd.Context(), api.PoolStatusWorkflow, "pool-status", cmp.Or(args[0], " "), &pools); err != nil {
				return err
			}
			name := pools[0].Name
			if pools[0].Retired && signal == api.SignalPause {
				return fmt.Errorf("pool %s is no longer in the policy; pause the pools that have its nodes now", name)
			}
			if err := temporalx.SignalPool(cmd.Context(), r, name, signal, nil); err != nil {
				return fmt.Errorf("sending %s to pool %s: %w", signal, name, err)
			}
			return emit(cmd, map[string]string{"pool": name, "signal": signal}, fmt.Sprintf("Sent %s to pool %s\n", signal, name))
		}),
	}
}
