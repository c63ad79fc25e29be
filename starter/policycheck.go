package starter

import "github.com/spf13/cobra"

func policyCheckCommand() *cobra.Command { return &cobra.Command{Use: "check FILE"} }
