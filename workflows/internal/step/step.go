// Package step is what all workflows share: running an activity, reading its error, and waiting for signals.
package step

import (
	"regexp"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/activities"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// Cluster and Agent name the activities: only their methods' names are used.
var (
	Cluster *activities.Cluster
	Agent   *activities.Node
)

const (
	// HeartbeatTimeout lets a killed worker's step resume well within 30 s.
	HeartbeatTimeout = 4 * contract.HeartbeatEvery
	// attemptTimeout only restarts a long wait, which adds nothing to the history.
	attemptTimeout = 24 * time.Hour
	// agentTimeout outlasts an agent's restart, and still fails a missing one within a minute.
	agentTimeout = 30 * time.Second
	// ClusterTimeout bounds the steps that come before any change, and those that only read.
	ClusterTimeout = 5 * time.Minute
	// CommandTimeout bounds a step that someone at a terminal is waiting for.
	CommandTimeout = 45 * time.Second
	// localTimeout is short, since signals and queries wait while a local activity runs.
	localTimeout = time.Second
)

// OnCluster retries without limit. A zero limit means no deadline either.
func OnCluster(summary string, limit time.Duration) workflow.ActivityOptions {
	return workflow.ActivityOptions{
		Summary: summary, ScheduleToCloseTimeout: limit, StartToCloseTimeout: attemptTimeout, HeartbeatTimeout: HeartbeatTimeout,
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: 500 * time.Millisecond, MaximumInterval: 10 * time.Second},
	}
}

// Quiet is OnCluster for a wait that may last for days. Only in the workflows that activities.Waiting names is it taken over at once.
func Quiet(summary string) workflow.ActivityOptions {
	options := OnCluster(summary, 0)
	options.HeartbeatTimeout = contract.QuietTimeout
	return options
}

// OnAgent is OnCluster on a node's own queue.
func OnAgent(node, summary string, limit time.Duration) workflow.ActivityOptions {
	options := OnCluster(summary, limit)
	options.TaskQueue = contract.NodeQueue(node)
	return options
}

// AskAgent fails when nobody polls the node's queue, instead of waiting for ever.
func AskAgent(node, summary string) workflow.ActivityOptions {
	options := OnAgent(node, summary, agentTimeout+20*time.Second)
	options.ScheduleToStartTimeout = agentTimeout
	return options
}

// Start begins an activity.
func Start(ctx workflow.Context, options workflow.ActivityOptions, activity any, args ...any) workflow.Future {
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activity, args...)
}

// TryLocal runs a step that is nearly always over at once as a local activity, which spares Temporal
// two tasks and five events. If that does not work out, the caller runs it as an ordinary activity.
func TryLocal(ctx workflow.Context, summary string, activity, input, result any) (done bool) {
	ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		Summary: summary, ScheduleToCloseTimeout: localTimeout, RetryPolicy: &temporal.RetryPolicy{MaximumAttempts: 1},
	})
	return workflow.ExecuteLocalActivity(ctx, activity, input).Get(ctx, result) == nil
}

var markdownSyntax = regexp.MustCompile("[\\\\`*_\\[\\]<>&#|~!]")

// Markdown keeps the Web UI from reading text as markup.
func Markdown(plain string) string { return markdownSyntax.ReplaceAllString(plain, `\$0`) }
