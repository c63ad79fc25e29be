package activities

import (
	"context"

	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/triage"
)

// SignalFaults signals the workflow that takes a node's faults, and starts it if there is none.
func SignalFaults(ctx context.Context, temporal client.Client, node, signal string, payload any) error {
	options := client.StartWorkflowOptions{TaskQueue: api.TaskQueue, StaticSummary: "Faults of " + node}
	_, err := temporal.SignalWithStartWorkflow(ctx, names.FaultsID(node), signal, payload, options, names.FaultsWorkflow, triage.State{Node: node})
	return err
}

// ViewInput is the input of ViewFaults.
type ViewInput struct {
	Node string `json:"node"`
	// Triggers are matched with rules, beside those of the faults that stand.
	Triggers []policy.Trigger `json:"triggers,omitempty"`
}

// ViewFaults reads what bears on a node's faults. No error is final, since the faults wait for it.
func (c *Cluster) ViewFaults(ctx context.Context, in ViewInput) (triage.View, error) {
	var view triage.View
	watch, err := c.view(ctx, in.Node)
	if err != nil {
		return view, err
	}
	defer watch.Close()
	if managed, err := c.Kube.FindNode(ctx, in.Node); managed == nil {
		return view, err
	}
	// The cache may not have the quarantine that a recovery has just imposed.
	node, err := watch.LiveNode(ctx)
	if node == nil {
		return view, err
	}
	p := c.Policy.Current()
	view.NodeUID, view.OptedOut, view.Quarantine = node.UID, triage.IsOptedOut(node), marks.ReadQuarantine(node)
	view.Standing = triage.Standing(p, node, triage.Tainted(p, watch.Cached().Slices)[in.Node])
	view.Rules = triage.Match(p, append(triage.Triggers(view.Standing), in.Triggers...))

	guard, err := c.latestGuard(ctx, in.Node)
	if parent := guard.GetParentExecution(); parent != nil {
		view.Holder = marks.Owner{Node: in.Node, WorkflowID: parent.GetWorkflowId(), Run: parent.GetRunId()}
	}
	return view, err
}
