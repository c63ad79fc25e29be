package recovery

import (
	"encoding/json"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

func newRecovery(ctx workflow.Context) *recovery {
	execution := workflow.GetInfo(ctx).WorkflowExecution
	t := newTracker(ctx, contract.Owner{WorkflowID: execution.ID, Run: execution.RunID}, api.PhaseInspecting)
	return &recovery{tracker: t, drain: &drainer{tracker: t}}
}

// accept checks the input, before anything else is done.
func (r *recovery) accept(ctx workflow.Context, input json.RawMessage) error {
	var typed api.Request
	if err := request.Decode(input, &typed); err != nil {
		return step.BadInput(err)
	}
	return r.admit(ctx, typed)
}

func (r *recovery) admit(ctx workflow.Context, typed api.Request) error {
	clean, err := request.Clean(typed)
	r.request, r.owner.Node = clean, clean.Node
	r.status.Node, r.status.Method, r.status.Reason = clean.Node, clean.Method, clean.Reason
	if err != nil {
		return step.BadInput(err)
	}
	r.status.GPUs = clean.GPUs
	// Only rules and rollouts start recoveries as their children.
	r.status.Planned = clean.Unattended && clean.Rule == "" && workflow.GetInfo(ctx).ParentWorkflowExecution != nil
	r.summarize(ctx)
	return nil
}

// inspectNode pins the node, and takes the settings that the run keeps to its end.
func (r *recovery) inspectNode(ctx workflow.Context) error {
	r.enter(ctx, api.PhaseInspecting, "Checking the node")
	summary := "Check node " + r.owner.Node
	if !step.TryLocal(ctx, summary, step.Cluster.InspectNode, r.request, &r.settings) {
		if err := r.run(ctx, step.OnCluster(summary, step.ClusterTimeout), step.Cluster.InspectNode, r.request, &r.settings); err != nil {
			return err
		}
	}
	s, job := r.settings, &r.drain.job
	r.owner.NodeUID, r.searchable = s.NodeUID, s.Searchable
	r.status.Pool, r.status.Rule, r.status.DrainTimeout, r.status.Work = s.Pool, s.Rule.Name, s.Drain.TimeoutText(), s.Work
	job.Owner, job.Options, job.KeepNamespaces, job.PauseLabels = r.owner, s.Drain, s.Defaults.Kept(), s.Defaults.PauseLabels
	r.drain.defaults, r.drain.stalls.ticket = s.Defaults, r.ticket()
	return nil
}

func (r *recovery) ruleOnlyQuarantines() bool {
	return r.settings.Rule.Action == contract.ActionQuarantine
}

// methods is what the agent may choose from.
func (r *recovery) methods() []api.Method {
	if r.request.Method == api.MethodAuto && len(r.settings.Rule.Methods) > 0 {
		return r.settings.Rule.Methods
	}
	return []api.Method{r.request.Method}
}

// inspectGPUs pins the GPUs to addresses and finds the methods that can work, before any pod is touched.
func (r *recovery) inspectGPUs(ctx workflow.Context) error {
	if r.ruleOnlyQuarantines() {
		r.listWorkloads(ctx, gpu.PlannedMethod{})
		return nil // such a node may have no agent or GPU left to ask
	}
	r.enter(ctx, api.PhaseInspecting, "Asking the node's agent")
	q := r.inspecting
	if r.inspecting = nil; q == nil {
		q = r.startInspection(ctx, r.request.GPUs, r.methods())
	}
	inspection, err := r.awaitInspection(ctx, q)
	if err != nil {
		return err
	}
	for i, planned := range inspection.Ladder {
		if planned.Method != api.MethodReboot && planned.Method != api.MethodReflash {
			inspection.Ladder[i].Timeout = r.settings.Defaults.ResetTimeout.Or(planned.Timeout)
		}
	}
	job := &r.drain.job
	r.inspection, r.status.GPUs = inspection, gpu.Strings(inspection.Targets)
	job.Devices, job.Assigned, job.AssignedAt = inspection.Devices, inspection.Assigned, q.asked
	if err = r.reviewHolders(ctx); err == nil && len(r.inspection.Ladder) > 0 {
		r.listWorkloads(ctx, r.inspection.Ladder[0])
	}
	return err
}

func (t *tracker) askInspection(ctx workflow.Context, gpus []string, methods []api.Method) (gpu.Inspection, error) {
	return t.awaitInspection(ctx, t.startInspection(ctx, gpus, methods))
}

func (t *tracker) startInspection(ctx workflow.Context, gpus []string, methods []api.Method) *question {
	options := step.AskAgent(t.owner.Node, "Inspect "+text.List(gpus, 3))
	return &question{t.start(ctx, options, step.Agent.InspectGPUs, contract.InspectInput{GPUs: gpus, Methods: methods}), workflow.Now(ctx)}
}

func (t *tracker) awaitInspection(ctx workflow.Context, q *question) (inspection gpu.Inspection, err error) {
	defer t.endSteps(ctx)
	err = q.answer.Get(ctx, &inspection)
	return inspection, step.OrAgentAbsent(err, t.owner.Node)
}
