package starter

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/report"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "report", Short: "Sum up recoveries, time to recover, GPU-hours out of service and the worst GPUs",
		Long: "Sum up recoveries by cause and outcome, time to recover by phase, GPU-hours out of service and the worst GPUs.\nWhat rules in shadow mode would have done is shown apart.\nIt also takes -o csv, and needs no worker.",
		Args: cobra.NoArgs, Annotations: map[string]string{takesCSV: "true"},
	}
	since := cmd.Flags().String("since", "168h", "how far back, such as 24h or 30d")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		span, err := parseSpan(*since)
		if err != nil {
			return fmt.Errorf("--since: %w", err)
		}
		return connected(func(cmd *cobra.Command, r remote, _ []string) error {
			summary, err := r.report(cmd.Context(), span)
			switch {
			case err != nil:
				return err
			case cmd.Flag("output").Value.String() == "csv":
				return writeReportCSV(cmd.OutOrStdout(), summary)
			}
			return emit(cmd, summary, reportText(summary))
		})(cmd, args)
	}
	return cmd
}

// parseSpan also reads days.
func parseSpan(raw string) (time.Duration, error) {
	const longest = 50 * 365 * 24 * time.Hour // Temporal takes no time before 1970
	spelled := raw
	if digits, isDays := strings.CutSuffix(text.Fold(raw), "d"); isDays {
		if days, err := strconv.ParseFloat(strings.TrimSpace(digits), 64); err == nil {
			spelled = strconv.FormatFloat(24*days, 'f', -1, 64) + "h"
		}
	}
	span, err := request.ParseDuration(spelled)
	if err != nil || span <= 0 || span > longest {
		return 0, fmt.Errorf("%.64q is not a time to look back, such as 24h or 30d, of at most 50 years", raw)
	}
	return span, nil
}

// report reads four lists, and asks nothing about any one node, GPU or recovery.
func (r remote) report(ctx context.Context, span time.Duration) (api.Report, error) {
	now := time.Now().UTC()
	in := report.Input{Since: now.Add(-span), Until: now}
	allRecoveries, err := temporalx.Scan(ctx, r, temporalx.OpenSince(api.RecoveryWorkflow, in.Since), func(info *workflowpb.WorkflowExecutionInfo) {
		e := execution{info}
		listed := report.Listed{Run: e.run(), Status: e.summary()}
		// An earlier release's memo does not say so.
		listed.Planned = listed.Planned || info.GetParentExecution() != nil && contract.RuleOfRecovery(listed.Node, e.id()) == ""
		in.Recoveries = append(in.Recoveries, listed)
	})
	if err != nil {
		return api.Report{}, err
	}
	allKeepers, err := temporalx.Scan(ctx, r, temporalx.OpenSince(contract.QuarantineWorkflow, in.Since), func(info *workflowpb.WorkflowExecutionInfo) {
		keeper := report.Keeper{Node: strings.TrimPrefix(info.GetExecution().GetWorkflowId(), contract.QuarantineID("")), Since: info.GetStartTime().AsTime()}
		if info.GetCloseTime() != nil {
			keeper.Until = info.GetCloseTime().AsTime()
		}
		in.Keepers = append(in.Keepers, keeper)
	})
	if err != nil {
		return api.Report{}, err
	}
	allShadows, err := temporalx.Scan(ctx, r, temporalx.OpenSince(api.ShadowWorkflow, in.Since), func(info *workflowpb.WorkflowExecutionInfo) {
		in.Shadows = append(in.Shadows, execution{info}.summary())
	})
	if err != nil {
		return api.Report{}, err
	}
	var allRecords bool
	if in.Records, allRecords, err = temporalx.ListRecords(ctx, r); err != nil {
		return api.Report{}, err
	}

	summary := report.Build(in)
	gaps := r.retentionGaps(ctx, span)
	if !allRecoveries || !allKeepers || !allShadows || !allRecords {
		gaps = append(gaps, fmt.Sprintf("It was cut short after %d recoveries, shadow runs, quarantines or records. Give a shorter --since.", temporalx.MaxScanned))
	}
	summary.Incomplete, summary.Notes = len(gaps) > 0, append(summary.Notes, gaps...)
	return summary, nil
}

func (r remote) retentionGaps(ctx context.Context, span time.Duration) []string {
	const fromRecords = "What ended earlier comes from the GPUs' records, which lack the recoveries of earlier releases and a busy GPU's oldest entries."
	described, err := r.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: r.namespace})
	if err != nil {
		return []string{fmt.Sprintf("The namespace's retention is not known (%s). %s", text.Line(err.Error(), 120), fromRecords)}
	}
	if retention := described.GetConfig().GetWorkflowExecutionRetentionTtl().AsDuration(); retention > 0 && retention < span {
		return []string{fmt.Sprintf("The namespace's retention is only %s. %s", text.Duration(retention), fromRecords)}
	}
	return nil
}
