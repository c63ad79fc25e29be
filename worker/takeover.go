package worker

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/gpu-recovery/gpu-recovery/activities"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

func newTakeover(c *temporal, cluster *activities.Cluster, log *slog.Logger, t *tasks) (*temporalx.Takeover, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("finding the worker's name: %w", err)
	}
	takeover := &temporalx.Takeover{
		// A restarted container has the host and the process ID of the one that died.
		Presence: temporalx.Presence{Client: c.Client, Namespace: c.namespace, Identity: fmt.Sprintf("%d@%s@%s", os.Getpid(), host, rand.String(6))},
		Waiting:  func() []string { return activities.Waiting(cluster) }, Log: log,
	}
	for _, loop := range []func(context.Context){takeover.Announce, takeover.Watch} {
		t.Go(func(ctx context.Context) error {
			loop(ctx)
			return nil
		})
	}
	return takeover, nil
}
