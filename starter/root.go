// Package starter is the command line, except for the commands worker and agent.
// Its Go API is not stable; programs use package api.
package starter

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/starter/internal/policycmd"
)

// Command is the root of the command line.
func Command(version string) *cobra.Command {
	var output string
	root := &cobra.Command{
		Use:   "gpu-recovery",
		Short: "Return a faulty GPU in a Kubernetes cluster to work",
		Long: "Return a faulty GPU in a Kubernetes cluster to work: taint, drain, reset, verify, untaint.\n\n" +
			"Every command finds Temporal through --address and --profile, or TEMPORAL_ADDRESS,\nTEMPORAL_NAMESPACE and the temporal CLI's other settings and profiles.",
		Version: version, SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return chooseFormat(cmd, &output) },
	}
	root.PersistentFlags().StringVarP(&output, "output", "o", "text", "text, wide, json or yaml; report also takes csv")
	completeFlag(root, "output", formats...)
	addConnectionFlags(root)
	root.AddCommand(
		startCommand(), planCommand(), inspectCommand(), statusCommand(), listCommand(), historyCommand(), reportCommand(),
		cancelCommand(), forceCommand(), approveCommand(), quarantineCommand(), releaseCommand(), evidenceCommand(),
		poolCommand(), rolloutCommand(), doctorCommand(), policycmd.Command(policyCheckCommand(), policyShowCommand()), cleanupCommand(version), versionCommand(version),
	)
	return root
}

func versionCommand(version string) *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return emit(cmd, map[string]string{"version": version, "go": runtime.Version(), "platform": platform},
				fmt.Sprintf("gpu-recovery %s (%s, %s)\n", version, runtime.Version(), platform))
		},
	}
}

func completeFlag(cmd *cobra.Command, flag string, values ...string) {
	// Fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}
