package worker

import (
	"fmt"
	"log/slog"

	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/opentelemetry"
)

// In seconds: from one request to a drain that waits for a day.
var durationBuckets = []float64{0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 900, 1800, 3600, 14400, 86400}

// newMetricsHandler puts the SDK's metrics, and those that workflows record through it, on /metrics.
func newMetricsHandler(log *slog.Logger) (client.MetricsHandler, error) {
	exporter, err := prometheus.New(prometheus.WithoutScopeInfo(), prometheus.WithoutTargetInfo())
	if err != nil {
		return nil, fmt.Errorf("exporting metrics: %w", err)
	}
	buckets := metric.NewView(metric.Instrument{Kind: metric.InstrumentKindHistogram},
		metric.Stream{Aggregation: metric.AggregationExplicitBucketHistogram{Boundaries: durationBuckets}})
	return opentelemetry.NewMetricsHandler(opentelemetry.MetricsHandlerOptions{
		Meter:                metric.NewMeterProvider(metric.WithReader(exporter), metric.WithView(buckets)).Meter("gpu-recovery"),
		UseMonotonicCounters: true,
		OnError:              func(err error) { log.Warn("A metric was lost", "error", err) },
	}), nil
}
