package activities

import (
	"cmp"
	"context"
	"fmt"

	enumspb "go.temporal.io/api/enums/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

const (
	// crowdedPercent leaves room for a rolling update, and time to raise the limit.
	crowdedPercent = 80
)

// checkPollers warns before the agents reach Temporal's limit on concurrent polls.
func (c *Cluster) checkPollers(ctx context.Context) []contract.Finding {
	limit, _ := temporalx.PollerLimit() // the worker checked it as it started
	// If Temporal does not say, there is at least this worker.
	queue, _ := c.Temporal.DescribeTaskQueue(ctx, api.TaskQueue, enumspb.TASK_QUEUE_TYPE_ACTIVITY)
	return []contract.Finding{judgePollers(c.countAgents(), max(1, len(queue.GetPollers())), limit)}
}

// countAgents counts the chart's pods. Where there are none, agents run some other way, and any node may have one.
func (c *Cluster) countAgents() int {
	nodes, agents := c.Kube.Nodes(), 0
	for _, node := range nodes {
		for _, pod := range c.Kube.PodsOnNode(node.Name) {
			if isAgent(pod) {
				agents++
			}
		}
	}
	return cmp.Or(agents, len(nodes))
}

func isAgent(pod *corev1.Pod) bool {
	return pod.Labels["app.kubernetes.io/name"] == "gpu-recovery" && pod.Labels["app.kubernetes.io/component"] == "agent"
}

// judgePollers never finds a problem, since the limit may have been raised without the worker being told.
func judgePollers(agents, workers, limit int) contract.Finding {
	polls := agents + workers*temporalx.WorkerPolls
	finding := contract.Finding{
		Check: "pollers", Level: contract.LevelOK,
		Detail: fmt.Sprintf("%d agent(s) and %d worker(s) keep %d polls open, and Temporal's poller limit is taken to be %d", agents, workers, polls, limit),
	}
	if 100*polls >= crowdedPercent*limit {
		finding.Level = contract.LevelWarning
		finding.Detail += "; past it, agents and workers are refused"
		finding.Fix = fmt.Sprintf("Raise Temporal's frontend.namespaceCount to %d or more (on Temporal Cloud, ask its support), and give the workers the new limit as %s.",
			polls*3/2, temporalx.PollerLimitSetting)
	}
	return finding
}
