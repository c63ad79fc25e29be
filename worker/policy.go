package worker

import (
	"context"
	"log/slog"

	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

func openPolicy(flags *workerFlags) (*policy.Store, error) { return policy.Open(flags.policy) }

func watchPolicy(store *policy.Store, log *slog.Logger, t *tasks) {
	t.Go(func(ctx context.Context) error {
		store.Watch(ctx, func(err error) {
			if err != nil {
				log.Error("The policy file is bad; the last good policy stays in force", "error", err)
				return
			}
			log.Info("The policy was reloaded")
		})
		return nil
	})
}
