// Package policycmd is `gpu-recovery policy`, and those of its subcommands that need neither a cluster nor Temporal.
package policycmd

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/examples"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

const standardInput = "-"

// Command returns `policy` and its subcommands, the live ones among them. They follow the root's "output" flag.
func Command(live ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Check a policy file, convert one, or print its schema or the policy in force",
		// Without these a mistyped subcommand would print the help and exit 0, and pass in CI.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(validateCommand(), importCommand(), schemaCommand())
	cmd.AddCommand(live...)
	return cmd
}

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the policy's JSON Schema, for editors",
		Example: "  gpu-recovery policy schema > policy.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprint(cmd.OutOrStdout(), examples.Schema)
			return err
		},
	}
}

// ReadFile reads a policy from a path, or for "-" from standard input.
func ReadFile(cmd *cobra.Command, path string) ([]byte, error) {
	if path == standardInput {
		return policy.Read(cmd.InOrStdin())
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return policy.Read(file)
}

// DisplayName is what messages call a path that was given to ReadFile.
func DisplayName(path string) string {
	if path == standardInput {
		return "standard input"
	}
	return path
}

func wantsJSON(cmd *cobra.Command) bool {
	output, _ := cmd.Flags().GetString("output") // a root without the flag means text
	return output == "json"
}

func printJSON(cmd *cobra.Command, result any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}
