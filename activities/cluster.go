// Package activities adapts the cluster side and the node side to Temporal.
// Its Go API is not stable; programs use package api.
package activities

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"k8s.io/utils/clock"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// Cluster holds the activities that the worker runs. Each can run twice.
type Cluster struct {
	Kube     *kube.Client
	Policy   *policy.Store
	Temporal client.Client
	Clock    clock.Clock
	Log      *slog.Logger
	Search   *temporalx.SearchAttributes
	// ServesGateway is set when this worker serves the agents' gateway.
	ServesGateway bool
	// PolicyProblem says what is wrong with the policy file, while something is.
	PolicyProblem atomic.Pointer[string]

	// knownPools has as keys the names of the pools that this worker has met.
	knownPools sync.Map
	hardFences hardFences
}

// view waits for the cache to sync, then watches a node.
func (c *Cluster) view(ctx context.Context, node string) (*kube.View, error) {
	if err := c.Kube.Sync(ctx); err != nil {
		return nil, err
	}
	return c.Kube.View(node), nil
}

// classifyError marks the errors that a retry cannot fix as non-retryable, and returns others as they are.
func classifyError(err error) error {
	if _, refused := errors.AsType[*gpu.RefusalError](err); refused {
		return nonRetryable(api.ErrorRefused, "%v", err)
	}
	switch {
	case errors.Is(err, contract.ErrNodeGone):
		return nonRetryable(api.ErrorNodeGone, "%v", err)
	case errors.Is(err, contract.ErrTaintLost):
		return nonRetryable(api.ErrorTaintLost, "%v", err)
	case drain.IsRBAC(err):
		return nonRetryable(api.ErrorForbidden, "the worker lacks a permission: %v", err)
	}
	return err
}

func nonRetryable(kind, format string, args ...any) error {
	return temporal.NewNonRetryableApplicationError(fmt.Sprintf(format, args...), kind, nil)
}
