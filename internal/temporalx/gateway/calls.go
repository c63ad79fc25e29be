package gateway

import (
	"context"
	"slices"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	namespacepb "go.temporal.io/api/namespace/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	service "go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// call is one request of a node's agent. What goes to Temporal is built anew from the
// few fields that an agent may choose, so a field that Temporal adds later is not passed on.
type call struct {
	*Gateway
	node      string
	allowance *allowance
	forward   grpc.UnaryHandler
}

// identity is the agent's in Temporal, whatever it calls itself.
func (c call) identity() string { return "agent@" + c.node }

func (c call) serve(ctx context.Context, request any) (any, error) {
	if r, ok := request.(interface{ GetNamespace() string }); ok && !slices.Contains([]string{"", anyNamespace, c.namespace}, r.GetNamespace()) {
		return nil, denied("it serves only its own namespace")
	}
	switch r := request.(type) {
	case *service.GetSystemInfoRequest:
		return c.forward(ctx, &service.GetSystemInfoRequest{})
	case *service.DescribeNamespaceRequest:
		return c.describeNamespace(ctx)
	case *service.PollActivityTaskQueueRequest:
		return c.poll(ctx, r)
	case *service.ShutdownWorkerRequest:
		return &service.ShutdownWorkerResponse{}, c.checkQueue(r.GetTaskQueue()) // the agent ends its poll itself
	case taskRequest:
		return c.answer(ctx, r)
	case *service.DescribeWorkflowExecutionRequest:
		return c.describeOwnTasks(ctx, r.GetExecution())
	case *service.SignalWithStartWorkflowExecutionRequest:
		return c.reportFault(ctx, r)
	}
	return nil, errNotForAgents
}

var errNotForAgents = denied("an agent may only poll its queue, answer its tasks and report its faults")

func (c call) checkQueue(name string) error {
	if name != contract.NodeQueue(c.node) {
		return denied("the token is for node %s, so it may not use task queue %.300q", c.node, name)
	}
	return nil
}

// describeNamespace leaves out the capabilities too, so the agent tries none that would need another call.
func (c call) describeNamespace(ctx context.Context) (any, error) {
	described, err := forward[*service.DescribeNamespaceResponse](ctx, c, &service.DescribeNamespaceRequest{Namespace: c.namespace})
	info := described.GetNamespaceInfo()
	return &service.DescribeNamespaceResponse{NamespaceInfo: &namespacepb.NamespaceInfo{Name: anyNamespace, State: info.GetState(), Limits: info.GetLimits()}}, err
}

func (c call) poll(ctx context.Context, r *service.PollActivityTaskQueueRequest) (any, error) {
	if err := c.checkQueue(r.GetTaskQueue().GetName()); err != nil {
		return nil, err
	}
	if !c.allowance.polls.TryAcquire(1) {
		return nil, tooMany(c.node, "polls at once")
	}
	defer c.allowance.polls.Release(1)
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	defer context.AfterFunc(c.stopping, cancel)()

	task, err := forward[*service.PollActivityTaskQueueResponse](ctx, c, &service.PollActivityTaskQueueRequest{
		Namespace: c.namespace, Identity: c.identity(),
		TaskQueue: &taskqueuepb.TaskQueue{Name: contract.NodeQueue(c.node), Kind: enumspb.TASK_QUEUE_KIND_NORMAL},
	})
	switch {
	case err != nil && c.stopping.Err() != nil:
		return nil, status.Error(codes.Unavailable, "this worker is stopping")
	case len(task.GetTaskToken()) > 0:
		task.TaskToken = c.keys.seal(c.node, task.GetTaskToken())
	}
	return task, err
}

// taskRequest is any request about a task that was polled.
type taskRequest interface {
	GetTaskToken() []byte
	GetResourceId() string
}

func (c call) answer(ctx context.Context, request taskRequest) (any, error) {
	token, own := c.keys.unseal(c.node, request.GetTaskToken())
	if !own {
		return nil, denied("that task was not given to node %s", c.node)
	}
	namespace, identity, route := c.namespace, c.identity(), request.GetResourceId()
	switch r := request.(type) {
	case *service.RecordActivityTaskHeartbeatRequest:
		return c.forward(ctx, &service.RecordActivityTaskHeartbeatRequest{Namespace: namespace, Identity: identity, ResourceId: route, TaskToken: token})
	case *service.RespondActivityTaskCompletedRequest:
		return c.forward(ctx, &service.RespondActivityTaskCompletedRequest{Namespace: namespace, Identity: identity, ResourceId: route, TaskToken: token, Result: r.GetResult()})
	case *service.RespondActivityTaskFailedRequest:
		return c.forward(ctx, &service.RespondActivityTaskFailedRequest{Namespace: namespace, Identity: identity, ResourceId: route, TaskToken: token, Failure: r.GetFailure()})
	case *service.RespondActivityTaskCanceledRequest:
		return c.forward(ctx, &service.RespondActivityTaskCanceledRequest{Namespace: namespace, Identity: identity, ResourceId: route, TaskToken: token})
	}
	return nil, errNotForAgents
}

// describeOwnTasks gives only the times of the agent's own heartbeats, from which it reads Temporal's clock before a reset.
func (c call) describeOwnTasks(ctx context.Context, run *commonpb.WorkflowExecution) (any, error) {
	described, err := forward[*service.DescribeWorkflowExecutionResponse](ctx, c, &service.DescribeWorkflowExecutionRequest{
		Namespace: c.namespace, Execution: &commonpb.WorkflowExecution{WorkflowId: run.GetWorkflowId(), RunId: run.GetRunId()},
	})
	if err := temporalx.IgnoreNotFound(err); err != nil {
		return nil, err
	}
	var own []*workflowpb.PendingActivityInfo
	for _, pending := range described.GetPendingActivities() {
		if pending.GetLastWorkerIdentity() == c.identity() {
			own = append(own, &workflowpb.PendingActivityInfo{ActivityId: pending.GetActivityId(), LastHeartbeatTime: pending.GetLastHeartbeatTime()})
		}
	}
	if len(own) == 0 {
		return nil, denied("node %s has no task in that workflow", c.node)
	}
	info := &workflowpb.WorkflowExecutionInfo{Execution: run, SearchAttributes: &commonpb.SearchAttributes{}} // the SDK panics on nil
	return &service.DescribeWorkflowExecutionResponse{WorkflowExecutionInfo: info, PendingActivities: own}, nil
}

// forward gives a nil response with an error.
func forward[Response any](ctx context.Context, c call, request any) (Response, error) {
	response, err := c.forward(ctx, request)
	typed, _ := response.(Response)
	return typed, err
}
