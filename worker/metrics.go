package worker

import (
	"fmt"
	"log/slog"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/opentelemetry"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// In seconds: from one request to a drain that waits for a day.
var durationBuckets = []float64{0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 900, 1800, 3600, 14400, 86400}

// newMetricsHandler puts the SDK's metrics, and those that workflows record through it, on /metrics.
func newMetricsHandler(log *slog.Logger) (client.MetricsHandler, error) {
	exporter, err := prometheus.New(prometheus.WithoutScopeInfo(), prometheus.WithoutTargetInfo())
	if err != nil {
		return nil, fmt.Errorf("exporting metrics: %w", err)
	}
	return opentelemetry.NewMetricsHandler(opentelemetry.MetricsHandlerOptions{
		Meter:                metric.NewMeterProvider(metric.WithReader(exporter), metric.WithView(metricView)).Meter("gpu-recovery"),
		UseMonotonicCounters: true,
		OnError:              func(err error) { log.Warn("A metric was lost", "error", err) },
	}), nil
}

var workflowMetrics = map[string]string{
	contract.MetricRecoveries:    "Recoveries that have ended by themselves, by outcome.",
	contract.MetricPhaseDuration: "Time that recoveries have spent in each phase.",
	contract.MetricShadowRuns:    "Shadow runs, by what the recovery would have come to.",
	contract.MetricFaults:        "Faults that have been reported, by source and by what was done.",
}

// metricView gives histograms buckets in seconds, and the workflows' metrics a help text and none of the SDK's labels.
func metricView(instrument metric.Instrument) (metric.Stream, bool) {
	stream := metric.Stream{Name: instrument.Name, Unit: instrument.Unit, Description: workflowMetrics[instrument.Name]}
	if instrument.Kind == metric.InstrumentKindHistogram {
		stream.Aggregation = metric.AggregationExplicitBucketHistogram{Boundaries: durationBuckets}
	}
	if stream.Description != "" {
		stream.AttributeFilter = attribute.NewDenyKeysFilter("activity_type", "client_name", "namespace", "task_queue", "worker_type", "workflow_type")
	}
	return stream, true
}
