package faults

import (
	"context"
	"log/slog"
	"time"

	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/sleep"
)

const (
	firstRetry   = 500 * time.Millisecond
	longestRetry = 30 * time.Second
)

// Report passes a fault on. After an error it is called again with the same fault.
type Report = func(ctx context.Context, f gpu.Fault) error

// deliver retries until the report succeeds, and returns false when the context ends first.
func deliver(ctx context.Context, log *slog.Logger, report Report, fault gpu.Fault) bool {
	for pause := firstRetry; ; pause = min(2*pause, longestRetry) {
		err := report(ctx, fault)
		if err == nil {
			return true
		}
		if ctx.Err() == nil {
			log.Warn("cannot report a fault yet", "fault", fault.Text, "retryIn", pause, "error", err)
		}
		if sleep.For(ctx, pause) != nil {
			return false
		}
	}
}
