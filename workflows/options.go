package workflows

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/activities"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/wire"
)

// Only their methods' names are used.
var (
	cluster *activities.Cluster
	agent   *activities.Node
)

const (
	// heartbeatTimeout lets a killed worker's step resume well within 30 s.
	heartbeatTimeout = 4 * wire.HeartbeatEvery
	// attemptTimeout only restarts a long wait, which adds nothing to the history.
	attemptTimeout = 24 * time.Hour
	// agentPatience outlasts an agent's restart, and still fails a missing one within a minute.
	agentPatience = 30 * time.Second
	// clusterPatience bounds the steps that come before any change, and those that only read.
	clusterPatience = 5 * time.Minute
	// taskPatience is short, since signals and queries wait while a local activity runs.
	taskPatience = time.Second
)

// onCluster retries without limit. A zero limit means no deadline either.
func onCluster(summary string, limit time.Duration) workflow.ActivityOptions {
	return workflow.ActivityOptions{
		Summary: summary, ScheduleToCloseTimeout: limit, StartToCloseTimeout: attemptTimeout, HeartbeatTimeout: heartbeatTimeout,
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: 500 * time.Millisecond, MaximumInterval: 10 * time.Second},
	}
}

// onAgent is onCluster on a node's own queue.
func onAgent(node, summary string, limit time.Duration) workflow.ActivityOptions {
	options := onCluster(summary, limit)
	options.TaskQueue = names.NodeQueue(node)
	return options
}

// askAgent fails when nobody polls the node's queue, instead of waiting for ever.
func askAgent(node, summary string) workflow.ActivityOptions {
	options := onAgent(node, summary, agentPatience+20*time.Second)
	options.ScheduleToStartTimeout = agentPatience
	return options
}

func execute(ctx workflow.Context, options workflow.ActivityOptions, activity any, args ...any) workflow.Future {
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activity, args...)
}

// tryInTask runs a step that is nearly always over at once as a local activity, which spares Temporal
// two tasks and five events. If that does not work out, the caller runs it as an ordinary activity.
func tryInTask(ctx workflow.Context, summary string, activity, input, result any) (done bool) {
	ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		Summary: summary, ScheduleToCloseTimeout: taskPatience, RetryPolicy: &temporal.RetryPolicy{MaximumAttempts: 1},
	})
	return workflow.ExecuteLocalActivity(ctx, activity, input).Get(ctx, result) == nil
}
