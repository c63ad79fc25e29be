package starter

import "github.com/spf13/cobra"

func policyShowCommand() *cobra.Command { return &cobra.Command{Use: "show"} }
