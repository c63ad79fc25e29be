// Package commands holds the short workflows: one for each command, so that the CLI needs no
// Kubernetes credentials, and one for each notification.
package commands

import (
	"cmp"
	"encoding/json"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/audit"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// Quarantine quarantines a node by hand.
func Quarantine(ctx workflow.Context, input json.RawMessage) (quarantined api.Quarantined, err error) {
	var order api.Quarantine
	if err := request.Decode(input, &order); err != nil {
		return quarantined, step.BadInput(err)
	}
	order.User = cmp.Or(order.User, audit.InMemo(ctx).User)
	if order, err = request.CleanQuarantine(order); err != nil {
		return quarantined, step.BadInput(err)
	}
	err = step.Start(ctx, step.OnCluster("Quarantine "+order.Node, step.CommandTimeout), step.Cluster.QuarantineByHand, order).Get(ctx, &quarantined)
	return quarantined, step.Unwrapped(err)
}

// PoolStatus describes one pool, or all when the name is empty.
func PoolStatus(ctx workflow.Context, name string) (pools []api.PoolStatus, err error) {
	err = step.Start(ctx, step.OnCluster("Describe pools", step.CommandTimeout), step.Cluster.DescribePools, name).Get(ctx, &pools)
	return pools, step.Unwrapped(err)
}

// Inspect asks a node's agent about each of its GPUs, and changes nothing.
func Inspect(ctx workflow.Context, name string) ([]gpu.Description, error) {
	node, err := request.NodeName(name)
	if err != nil {
		return nil, step.BadInput(err)
	}
	var pods map[string]string
	if err := step.Start(ctx, step.OnCluster("Check node "+node, step.CommandTimeout), step.Cluster.NamePods, node).Get(ctx, &pods); err != nil {
		return nil, step.Unwrapped(err)
	}
	var gpus []gpu.Description
	err = step.Start(ctx, step.AskAgent(node, "Describe the GPUs"), step.Agent.DescribeGPUs).Get(ctx, &gpus)
	for _, description := range gpus {
		for i, holder := range description.Holders {
			description.Holders[i].Pod = pods[holder.PodUID]
		}
	}
	return gpus, step.Unwrapped(step.OrAgentAbsent(err, node))
}

// notificationTimeout is how long a notification is still worth reading.
const notificationTimeout = time.Hour

// Notify is a workflow of its own, so that it outlives its recovery and never holds it up.
func Notify(ctx workflow.Context, delivery contract.Delivery) error {
	options := step.OnCluster("Send the notification", notificationTimeout)
	options.RetryPolicy.InitialInterval, options.RetryPolicy.MaximumInterval = 2*time.Second, 5*time.Minute
	return step.Unwrapped(step.Start(ctx, options, step.Cluster.Notify, delivery).Get(ctx, nil))
}
