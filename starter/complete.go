package starter

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const (
	// completeTimeout bounds the wait after a tab. A worker gets a part of it, and then Temporal's lists stand in.
	completeTimeout, completeAskTimeout = 3 * time.Second, 2 * time.Second
	completeRecoveries                  = 500
)

// completeNodes offers every managed node, or without a worker those of the latest recoveries.
func completeNodes(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return complete(cmd, args, typed, func(ctx context.Context, r remote) []string {
		if nodes, ok := r.askNames(ctx, contract.QueryNodeNames); ok {
			return nodes
		}
		return r.nodesOf(ctx, filter{shadows: true, limit: completeRecoveries})
	})
}

// completePools offers every pool, or without a worker those that have a workflow.
func completePools(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return complete(cmd, args, typed, func(ctx context.Context, r remote) []string {
		if pools, ok := r.askNames(ctx, contract.QueryPoolNames); ok {
			return pools
		}
		listed, _ := temporalx.ListPools(ctx, r)
		return slices.Collect(maps.Keys(listed))
	})
}

// completeRunning offers the nodes that are being recovered.
func completeRunning(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return complete(cmd, args, typed, func(ctx context.Context, r remote) []string { return r.nodesOf(ctx, filter{openOnly: true}) })
}

// complete offers nothing when Temporal does not answer, or when the command takes no further argument.
func complete(cmd *cobra.Command, args []string, typed string, find func(context.Context, remote) []string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 && cmd.ValidateArgs(append(slices.Clone(args), typed)) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completeTimeout)
	defer cancel()
	r, err := dial(ctx)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer r.Close()
	names := slices.DeleteFunc(find(ctx, r), func(name string) bool {
		// Whoever starts a workflow chooses its memo, and the shell must get nothing but names.
		return len(validation.IsValidLabelValue(name)) > 0 && len(validation.IsDNS1123Subdomain(name)) > 0 ||
			name == "" || !strings.HasPrefix(name, text.Fold(typed)) || slices.Contains(args, name)
	})
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

func (r remote) askNames(ctx context.Context, query string) (names []string, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, completeAskTimeout)
	defer cancel()
	err := temporalx.AskDesk(ctx, r, query, contract.Question{}, &names)
	return names, err == nil
}

func (r remote) nodesOf(ctx context.Context, f filter) []string {
	found, _ := r.list(ctx, f)
	return text.Map(found, func(e execution) string { return e.summary().Node })
}
