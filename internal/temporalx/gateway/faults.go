package gateway

import (
	"context"
	"fmt"
	"slices"

	commonpb "go.temporal.io/api/common/v1"
	sdkpb "go.temporal.io/api/sdk/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	service "go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
	"google.golang.org/protobuf/proto"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

// maxReportBytes is well above a report of the kernel's longest line.
const maxReportBytes = 16 << 10

var agentSources = []contract.FaultSource{contract.FromKernel, contract.FromNVML, contract.FromBus, contract.FromCheck}

// reportFault writes the workflow's input itself. An agent that chose it could name another node there, or hand it a rule.
func (c call) reportFault(ctx context.Context, r *service.SignalWithStartWorkflowExecutionRequest) (any, error) {
	if r.GetWorkflowId() != contract.FaultsID(c.node) || r.GetSignalName() != contract.SignalFault {
		return nil, denied("the token is for node %s, so it may only report that node's faults", c.node)
	}
	var f contract.Fault
	json := converter.GetDefaultDataConverter()
	if proto.Size(r) > maxReportBytes || json.FromPayloads(r.GetSignalInput(), &f) != nil || !slices.Contains(agentSources, f.Source) {
		return nil, denied("that is not a fault that an agent finds")
	}
	if !c.allowance.faults.Allow() {
		return nil, tooMany(c.node, "faults a second")
	}
	found := gpu.Fault{
		ID: f.Record, Xid: f.Trigger.Xid, Advice: f.Trigger.Advice, Kernel: gpu.KernelKind(f.Trigger.Kernel), Check: f.Trigger.Check,
		GPU: gpu.Address(f.GPU), Text: f.Text, At: f.At,
	}
	payloads, err := json.ToPayloads(triage.State{Node: c.node}, triage.FromAgent(f.Source, found), "Faults of "+c.node)
	if err != nil {
		return nil, fmt.Errorf("encoding the fault: %w", err)
	}
	state, fault, summary := payloads.GetPayloads()[:1], payloads.GetPayloads()[1:2], payloads.GetPayloads()[2]
	return c.forward(ctx, &service.SignalWithStartWorkflowExecutionRequest{
		Namespace: c.namespace, Identity: c.identity(), RequestId: r.GetRequestId(),
		WorkflowId: contract.FaultsID(c.node), WorkflowType: &commonpb.WorkflowType{Name: contract.FaultsWorkflow},
		TaskQueue: &taskqueuepb.TaskQueue{Name: api.TaskQueue}, UserMetadata: &sdkpb.UserMetadata{Summary: summary},
		Input: &commonpb.Payloads{Payloads: state}, SignalName: contract.SignalFault, SignalInput: &commonpb.Payloads{Payloads: fault},
	})
}
