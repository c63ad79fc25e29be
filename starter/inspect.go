package starter

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

func inspectCommand() *cobra.Command {
	return &cobra.Command{
		Use: "inspect NODE", Short: "Show a node's GPUs: identity, usable methods, holders and health", Args: cobra.ExactArgs(1), ValidArgsFunction: completeNodes,
		RunE: connected(func(cmd *cobra.Command, r remote, args []string) error {
			node, err := request.NodeName(args[0])
			if err != nil {
				return err
			}
			gpus := []gpu.Description{}
			if err := r.runAndWait(cmd.Context(), contract.InspectWorkflow, "inspect-"+node, node, &gpus); err != nil {
				return err
			}
			texts := text.Map(gpus, descriptionText)
			return emit(cmd, gpus, cmp.Or(strings.Join(texts, "\n"), "The agent finds no GPU.\n"))
		}),
	}
}

func descriptionText(d gpu.Description) string {
	var methods, holders []string
	for _, method := range d.Methods {
		entry := string(method)
		if reach := d.Reach[method]; len(reach) > 1 {
			entry += " (reaches " + strings.Join(gpu.Strings(reach), ", ") + ")"
		}
		methods = append(methods, entry)
	}
	for _, holder := range d.Holders {
		entry := fmt.Sprintf("%s (pid %d)", holder.Command, holder.PID)
		if holder.PodUID != "" {
			entry += " in pod " + cmp.Or(holder.Pod, holder.PodUID)
		}
		holders = append(holders, entry)
	}
	failures := text.Map(contract.FailedChecks(d.Health), func(c api.Check) string { return c.Name + " FAILED: " + c.Detail })
	problems := text.Map(d.Problems, func(p gpu.Problem) string { return p.Detail + ". " + p.Fix })
	return fields("GPU", string(d.Address), "UUID", d.UUID, "Model", d.Model, "Vendor", d.Vendor, "Driver", cmp.Or(d.Driver, "none"),
		"Methods", cmp.Or(strings.Join(methods, ", "), "none"), "Holders", cmp.Or(text.List(holders, 8), "none"),
		"Health", cmp.Or(strings.Join(failures, "; "), fmt.Sprintf("%d checks passed", len(d.Health))),
		"Problem", strings.Join(problems, " "))
}
