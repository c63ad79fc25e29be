package starter

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor [NODE...]",
		Short: "Check the installation, and say how to fix what is wrong",
		Long: "Check Temporal, the worker's permissions, DRA, leftover taints, the agent of each GPU node\n" +
			"(or of those named), and the policy in force as `policy check` does. It exits with 0 unless it finds a problem.",
		ValidArgsFunction: completeNodes,
		RunE: func(cmd *cobra.Command, nodes []string) (err error) {
			for i, name := range nodes {
				if nodes[i], err = request.NodeName(name); err != nil {
					return err
				}
			}
			return printFindings(cmd, runChecks(cmd.Context(), func(r remote) (findings []contract.Finding, err error) {
				err = r.runAndWait(cmd.Context(), contract.DoctorWorkflow, "doctor", nodes, &findings)
				return findings, err
			}))
		},
	}
}

// printFindings fails when one of them is a problem.
func printFindings(cmd *cobra.Command, findings []contract.Finding) error {
	if err := emit(cmd, findings, findingsText(findings)); err != nil {
		return err
	}
	problems := 0
	for _, finding := range findings {
		if finding.Level == contract.LevelProblem {
			problems++
		}
	}
	if problems > 0 {
		return fmt.Errorf("%d problem(s) found", problems)
	}
	return nil
}

// runChecks asks a worker for findings. That it cannot be asked is a finding too.
func runChecks(ctx context.Context, check func(remote) ([]contract.Finding, error)) []contract.Finding {
	r, err := dial(ctx)
	if err != nil {
		return []contract.Finding{{Check: "temporal", Level: contract.LevelProblem, Detail: err.Error(), Fix: "Check the address, and TLS or the API key if it needs them."}}
	}
	defer r.Close()
	reached := contract.Finding{Check: "temporal", Level: contract.LevelOK, Detail: "reached at " + r.address}
	worker := contract.Finding{Check: "worker", Level: contract.LevelOK, Detail: "answers in namespace " + r.namespace}
	rest, err := check(r)
	if err != nil {
		worker.Level, worker.Detail, worker.Fix = contract.LevelProblem, err.Error(), "Check TEMPORAL_NAMESPACE, then the worker's log and its /readyz."
	}
	if errors.Is(err, errOldWorker) {
		worker.Fix = "Upgrade the workers. This needs none: gpu-recovery policy validate FILE"
	}
	return append([]contract.Finding{reached, worker}, rest...)
}

func findingsText(findings []contract.Finding) string {
	var out strings.Builder
	for _, f := range findings {
		detail := f.Detail
		if len(f.Nodes) > 0 {
			detail = nodesText(f) + ": " + detail
		}
		fmt.Fprintf(&out, "%-8s %-12s %s\n", f.Level, f.Check, sanitize(detail))
		if f.Fix != "" {
			fmt.Fprintf(&out, "%-21s %s\n", "", sanitize(f.Fix))
		}
	}
	return out.String()
}

func nodesText(f contract.Finding) string {
	shown := 5
	if f.Check == contract.CheckFaults {
		shown = 25 // each is about to be drained
	}
	return text.ListOf(f.Nodes, len(f.Nodes)+f.MoreNodes, shown)
}
