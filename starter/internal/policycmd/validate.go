package policycmd

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const maxNamesShown = 10

// validationResult is what validate prints as JSON.
type validationResult struct {
	Valid    bool            `json:"valid"`
	Problems policy.Problems `json:"problems,omitempty"`
	// Policy is the file as the worker reads it.
	Policy *policy.Policy `json:"policy,omitempty"`
}

func validateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "validate FILE|-",
		Short: "Check a policy file, and list all that is wrong with it",
		Long: "Check a policy file, and list all that is wrong with it.\n" +
			"With -o json, also print the policy as the worker reads it.",
		Example: "  gpu-recovery policy validate policy.yaml",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return validate(cmd, args[0]) },
	}
}

func validate(cmd *cobra.Command, path string) error {
	data, err := ReadFile(cmd, path)
	if err != nil {
		return err
	}
	p, err := policy.Parse(data)
	if err != nil {
		problems, _ := errors.AsType[policy.Problems](err)
		err = fmt.Errorf("%s is not a valid policy:\n%w", DisplayName(path), err)
		if wantsJSON(cmd) {
			return errors.Join(err, printJSON(cmd, validationResult{Problems: problems}))
		}
		return err
	}
	if wantsJSON(cmd) {
		hideURLs(p)
		return printJSON(cmd, validationResult{Valid: true, Policy: p})
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is valid.\nPools: %s\nRules: %s\n",
		DisplayName(path), text.List(p.PoolNames(), maxNamesShown), ruleNames(p))
	return err
}

// hideURLs keeps webhooks' secrets out of CI logs.
func hideURLs(p *policy.Policy) {
	for i, target := range p.Notifications {
		if address, err := policy.ParseWebhookURL(target.URL); err == nil {
			p.Notifications[i].URL = address.Scheme + "://" + address.Host + "/(hidden)"
		}
	}
}

func ruleNames(p *policy.Policy) string {
	if len(p.Rules) == 0 {
		return "none, so no recovery starts by itself"
	}
	names := text.Map(p.Rules, func(rule contract.Rule) string { return rule.Name })
	return text.List(names, maxNamesShown)
}
