package starter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/starter/internal/policycmd"
)

func policyCheckCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check FILE|-",
		Short: "Hold a policy file against the live fleet, and change nothing",
		Long: "Hold a policy file against the live fleet, and change nothing. It finds selectors that match no node, methods\n" +
			"that agents do not allow, a urlFile that the worker cannot read, and the standing faults that would start recoveries.\n" +
			"It exits with 1 when the file is invalid, or when part of it would fail or match nothing.",
		Example: "  gpu-recovery policy check policy.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			data, err := policycmd.ReadFile(cmd, args[0])
			if err != nil {
				return err
			}
			name := policycmd.DisplayName(args[0])
			p, err := policy.Parse(data)
			if problems, invalid := errors.AsType[policy.Problems](err); invalid {
				return printFindings(cmd, invalidPolicy(name, problems))
			} else if err != nil {
				return err
			}
			input, err := policyToCheck(p)
			if err != nil {
				return err
			}
			valid := contract.Finding{Check: "policy", Level: contract.LevelOK, Detail: fmt.Sprintf("%s is valid: %d pool(s), %d rule(s)", name, len(p.PoolNames()), len(p.Rules))}
			found := runChecks(cmd.Context(), func(r remote) ([]contract.Finding, error) { return r.checkPolicy(cmd.Context(), input) })
			return printFindings(cmd, append([]contract.Finding{valid}, found...))
		},
	}
}

// checkPolicy asks the desk first, since an older worker would leave the workflow to time out.
func (r remote) checkPolicy(ctx context.Context, input contract.PolicyCheck) (findings []contract.Finding, err error) {
	if err = r.needDesk(ctx); err == nil {
		err = r.runAndWait(ctx, contract.PolicyCheckWorkflow, "policy-check", input, &findings)
	}
	if isDenied(err) {
		err = r.askDesk(ctx, contract.QueryPolicyCheck, contract.Question{Check: input}, &findings)
	}
	return findings, err
}

func invalidPolicy(name string, problems policy.Problems) (findings []contract.Finding) {
	for i := range problems {
		findings = append(findings, contract.Finding{Check: "policy", Level: contract.LevelProblem, Detail: fmt.Sprintf("%s is not a valid policy: %v", name, problems[i:i+1])})
	}
	return findings
}

// policyToCheck leaves out what may be secret, since a workflow's input stays in Temporal's history.
func policyToCheck(p *policy.Policy) (contract.PolicyCheck, error) {
	for i := range p.Notifications {
		p.Notifications[i].URL = ""
	}
	p.Defaults.Validation = nil
	data, err := json.Marshal(p)
	return contract.PolicyCheck{Policy: data}, err
}
