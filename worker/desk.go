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
	t.Go(func(ctx context.Context) error {
		return wait.PollUntilContextCancel(ctx, deskEvery, true, warnOnce(log, "Starting the workflow that answers reading commands", func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, deskTimeout)
			defer cancel()
			return temporalx.EnsureDesk(ctx, cluster.Temporal)
		}))
	})
}
