package starter

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

func policyShowCommand() *cobra.Command {
	return &cobra.Command{
		Use: "show", Short: "Print the policy that is in force on the workers",
		Long: "Print the policy that is in force on the workers. After a bad edit that is the last good one.\n" +
			"A notification's url is a secret, and is shown as " + policy.RedactedURL + ".",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions, RunE: connected(showPolicy),
	}
}

func showPolicy(cmd *cobra.Command, r remote, _ []string) error {
	var inForce contract.PolicyInForce
	if err := r.ask(cmd.Context(), contract.QueryPolicy, contract.Question{}, &inForce, nil); err != nil {
		return fmt.Errorf("the policy in force is not known: %w", err)
	}
	var p policy.Policy
	if err := json.Unmarshal(inForce.Policy, &p); err != nil {
		return fmt.Errorf("reading the worker's policy: %w", err)
	}
	file, err := p.YAML()
	if err != nil {
		return err
	}
	if inForce.Problem != "" {
		cmd.PrintErrln("Warning: this is the last good policy, since the file is now invalid:", sanitize(inForce.Problem))
	}
	var note string
	if inForce.File == "" {
		note = "# The worker has no policy file: no rule starts a recovery, and the defaults apply.\n"
	} else if slices.ContainsFunc(p.Notifications, func(n policy.Notification) bool { return n.URL != "" }) {
		note = "# The notifications' URLs are redacted. Put them back before you use this as a policy.\n"
	}
	return emit(cmd, inForce.Policy, note+string(file))
}
