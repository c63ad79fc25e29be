package worker

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpu-recovery/gpu-recovery/activities"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/workflows"
)

const (
	// deskEvery costs one describe, which Temporal Cloud does not bill.
	deskEvery   = 3 * time.Second
	deskTimeout = 10 * time.Second
)

// keepDesk answers the desk's queries, and runs its workflow again whenever Temporal has forgotten it.
func keepDesk(ctx context.Context, cluster *activities.Cluster, log *slog.Logger, t *tasks) {
	workflows.AnswerWith(func(query string, question contract.Question) contract.Answer {
		return activities.Answer(context.WithoutCancel(ctx), cluster, query, question)
	})
	failing := false
	t.Go(func(ctx context.Context) error {
		return wait.PollUntilContextCancel(ctx, deskEvery, true, func(ctx context.Context) (bool, error) {
			limited, cancel := context.WithTimeout(ctx, deskTimeout)
			defer cancel()
			err := temporalx.EnsureDesk(limited, cluster.Temporal)
			if err != nil && !failing && ctx.Err() == nil {
				log.Warn("Starting the workflow that answers reading commands failed, and is tried again", "error", err)
			}
			failing = err != nil
			return false, nil
		})
	})
}
