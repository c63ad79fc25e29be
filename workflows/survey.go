package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/request"
)

// describeGPUs asks a node's agent about each of its GPUs, and changes nothing.
func describeGPUs(ctx workflow.Context, name string) ([]gpu.Description, error) {
	node, err := request.NodeName(name)
	if err != nil {
		return nil, badInput(err)
	}
	var pods map[string]string
	if err := execute(ctx, onCluster("Check node "+node, commandPatience), cluster.NamePods, node).Get(ctx, &pods); err != nil {
		return nil, plainly(err)
	}
	var gpus []gpu.Description
	err = execute(ctx, askAgent(node, "Describe the GPUs"), agent.DescribeGPUs).Get(ctx, &gpus)
	for _, description := range gpus {
		for i, holder := range description.Holders {
			description.Holders[i].Pod = pods[holder.PodUID]
		}
	}
	return gpus, plainly(orAbsent(err, node))
}
