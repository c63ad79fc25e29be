package bench

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// settling is enough for a closed recovery's guard and pool to finish, and for Temporal's lists to show it.
const settling = 2 * time.Second

// emptyNode also measures what one recovery costs Temporal.
func emptyNode(t *testing.T) []figure {
	const node, runs = "gpu", 5
	l := newLab(t, testenv.ClusterOptions{})
	l.addNode(node)
	worker, agent, product := l.startWorker(), l.startAgent(node), l.product(node)
	product.begin()() // starts the pool's workflow
	time.Sleep(settling)

	before, requests := l.histories(1), l.temporalRequests(worker)+l.temporalRequests(agent)
	var seconds []float64
	for range runs {
		seconds = append(seconds, l.secondsToUntaint(node, product.begin))
		time.Sleep(settling)
	}
	requests = l.temporalRequests(worker) + l.temporalRequests(agent) - requests
	after := l.histories(runs + 1)
	return []figure{
		l.gatewayAgainstDirect(node),
		under(fmt.Sprintf("start to untaint, with the servers' time, median of %d", runs), median(seconds), 1, "s"),
		atMost("history events of the recovery", after.longestRecovery, 120),
		plain("history events, with its guard and pool", (after.events-before.events)/runs, ""),
		plain("history size, with its guard and pool", (after.bytes-before.bytes)/runs/1024, "KiB"),
		plain("Temporal requests by worker and agent", requests/runs, ""),
	}
}

// gatewayAgainstDirect recovers the node and one whose agent connects directly, turn about.
func (l *lab) gatewayAgainstDirect(node string) figure {
	const direct = "direct"
	l.addNode(direct)
	_, err := l.StartAgent(l.ctx, direct, l.hosts[direct].Root())
	require.NoError(l.t, err)
	l.product(direct).begin()()
	seconds, runs := map[string][]float64{}, shrunk(11)
	for range runs {
		for _, name := range []string{direct, node} {
			time.Sleep(settling) // any sooner, and Temporal's limit of 20 reads of its tasks a second would hide the difference
			seconds[name] = append(seconds[name], l.secondsToUntaint(name, l.product(name).begin))
		}
	}
	// Two series of the same work differ by a few per cent.
	return atMostTimes(fmt.Sprintf("through the gateway against a direct agent, median of %d", runs), median(seconds[node]), median(seconds[direct]), 1.05)
}

type histories struct{ events, bytes, longestRecovery float64 }

// histories adds up every workflow of the namespace, once the list has that many recoveries.
func (l *lab) histories(recoveries int) (sum histories) {
	require.NoError(l.t, testenv.Await(l.ctx, "the list of workflows", func(ctx context.Context) error {
		listed, err := l.Client.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{})
		if err != nil {
			return err
		}
		sum = histories{}
		missing := recoveries
		for _, workflow := range listed.GetExecutions() {
			described, err := l.Client.DescribeWorkflow(ctx, workflow.GetExecution().GetWorkflowId(), workflow.GetExecution().GetRunId())
			if err != nil {
				return err
			}
			info := described.RawResponse.GetWorkflowExecutionInfo()
			sum.events += float64(info.GetHistoryLength())
			sum.bytes += float64(info.GetHistorySizeBytes())
			if info.GetType().GetName() == api.RecoveryWorkflow {
				sum.longestRecovery = max(sum.longestRecovery, float64(info.GetHistoryLength()))
				missing--
			}
		}
		if missing != 0 {
			return fmt.Errorf("%d recoveries are missing", missing)
		}
		return nil
	}))
	return sum
}

// temporalRequests is the SDK's own count of a process's calls, polls included.
func (l *lab) temporalRequests(daemon *testenv.Daemon) float64 {
	return l.temporalCalls(daemon, func(string) bool { return true })
}

func (l *lab) temporalCalls(daemon *testenv.Daemon, counts func(method string) bool) (count float64) {
	page, err := testenv.Get(l.ctx, daemon.URL+"/metrics")
	require.NoError(l.t, err)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	require.NoError(l.t, err)
	require.Contains(l.t, families, "temporal_request_total")
	for _, name := range []string{"temporal_request_total", "temporal_long_request_total"} {
		for _, metric := range families[name].GetMetric() {
			for _, label := range metric.GetLabel() {
				if label.GetName() == "operation" && counts(label.GetValue()) {
					count += metric.GetCounter().GetValue()
				}
			}
		}
	}
	return count
}
