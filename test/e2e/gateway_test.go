package e2e

import (
	"context"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	service "go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx/gateway"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// gatewayScene has a worker that serves the gateway, and no agent yet.
type gatewayScene struct {
	*scene
	gateway *testenv.Gateway
}

func newGatewayScene(t *testing.T, rules ...string) gatewayScene {
	t.Helper()
	s := newScene(t, setup{noWorker: true, noAgent: true})
	g, err := s.NewGateway(s.ctx)
	require.NoError(t, err)
	s.worker, err = s.StartWorker(s.ctx, append(g.WorkerFlags(), "--policy", s.file("policy.yaml", withRules(rules...)))...)
	require.NoError(t, err)
	return gatewayScene{s, g}
}

// podToken is the token that a kubelet projects into a pod of that account on the node.
func (s gatewayScene) podToken(account, node string, audiences ...string) string {
	s.t.Helper()
	pod, err := testenv.Create(s.ctx, s.Cluster, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, GenerateName: "agent-", Labels: map[string]string{api.LabelExempt: "true"}},
		Spec:       corev1.PodSpec{NodeName: node, ServiceAccountName: account, Containers: []corev1.Container{{Name: "agent", Image: "agent"}}},
	})
	require.NoError(s.t, err)
	token, err := s.gateway.Token(s.ctx, account, &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name}, audiences...)
	require.NoError(s.t, err)
	return token
}

func (s gatewayScene) dial() *grpc.ClientConn {
	s.t.Helper()
	trust, err := credentials.NewClientTLSFromFile(s.gateway.CAFile, "")
	require.NoError(s.t, err)
	// As an agent does, it asks again when the review of its token was too slow.
	const retries = `{"methodConfig": [{"name": [{}], "retryPolicy": {
		"maxAttempts": 5, "initialBackoff": "1s", "maxBackoff": "1s", "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}}]}`
	conn, err := grpc.NewClient(s.gateway.Address, grpc.WithTransportCredentials(trust), grpc.WithDefaultServiceConfig(retries))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (s gatewayScene) bearing(token string) context.Context {
	ctx, cancel := context.WithTimeout(s.ctx, testenv.Timeout)
	s.t.Cleanup(cancel)
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
}

func TestAnAgentBehindTheGatewayReportsAFaultAndResetsThroughAWorkersDeathAndANewCertificate(t *testing.T) {
	s := newGatewayScene(t, xidRule)
	var err error
	s.agent, err = s.gateway.StartAgent(s.ctx, s.node.Name, s.host.Root())
	require.NoError(t, err)
	s.host.HangResets()

	s.logXid(fakehost.GPU0, 119)
	s.awaitHungReset()
	s.worker.Kill()
	s.host.FinishResets()
	require.NoError(t, s.worker.Start(s.ctx))
	s.awaitTriggered(1).assertRecovers()

	require.NoError(t, s.gateway.Renew())
	s.agent.Kill()
	require.NoError(t, s.agent.Start(s.ctx))
	s.start().ends(completed)
}

// balance stands in for a Service, which sends each new connection to a worker that is ready.
func (s gatewayScene) balance(ready *atomic.Pointer[testenv.Gateway]) (address string) {
	listener, err := new(net.ListenConfig).Listen(s.ctx, "tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = listener.Close() })
	carry := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := new(net.Dialer).DialContext(s.ctx, "tcp", ready.Load().Address); err == nil {
				go carry(near, far)
				go carry(far, near)
			}
		}
	}()
	return listener.Addr().String()
}

func TestAnAgentLeavesAFrozenWorkerBeforeItIsTakenForAbsent(t *testing.T) {
	s := newGatewayScene(t)
	var ready atomic.Pointer[testenv.Gateway]
	ready.Store(s.gateway)
	balanced := *s.gateway
	balanced.Address = s.balance(&ready)
	_, err := balanced.StartAgent(s.ctx, s.node.Name, s.host.Root())
	require.NoError(t, err)
	twin, err := s.gateway.Twin(s.ctx)
	require.NoError(t, err)

	require.NoError(t, s.worker.Freeze())
	ready.Store(twin)
	s.worker, err = s.StartWorker(s.ctx, twin.WorkerFlags()...)
	require.NoError(t, err)

	r := s.start()
	// In two waits, since each task that goes to a frozen poll costs its timeout.
	s.await("the taint", func() error { return unless(s.taints.everTainted(), "the node has had none") })
	r.assertRecovers()
}

func TestTheGatewayRefusesEveryMethodThatAnAgentDoesNotNeed(t *testing.T) {
	s := newGatewayScene(t)
	conn, ctx := s.dial(), s.bearing(s.podToken(testenv.GatewayAccount, s.node.Name, gateway.Audience))

	var served []string
	for _, method := range service.WorkflowService_ServiceDesc.Methods {
		err := conn.Invoke(ctx, "/"+service.WorkflowService_ServiceDesc.ServiceName+"/"+method.MethodName, &emptypb.Empty{}, &emptypb.Empty{})
		if err == nil {
			served = append(served, method.MethodName)
			continue
		}
		assert.Equal(t, codes.PermissionDenied, status.Code(err), method.MethodName)
		assert.ErrorContains(t, err, "the gateway refuses", method.MethodName)
	}
	assert.ElementsMatch(t, []string{"GetSystemInfo", "DescribeNamespace"}, served)
	assert.Empty(t, service.WorkflowService_ServiceDesc.Streams, "these would need a test too")

	for _, other := range []grpc.ServiceDesc{operatorservice.OperatorService_ServiceDesc, grpc_health_v1.Health_ServiceDesc} {
		for _, method := range other.Methods {
			err := conn.Invoke(ctx, "/"+other.ServiceName+"/"+method.MethodName, &emptypb.Empty{}, &emptypb.Empty{})
			assert.Equal(t, codes.Unimplemented, status.Code(err), method.MethodName)
		}
	}

	s.await("the limit on calls", func() error {
		for range 100 {
			if _, err := service.NewWorkflowServiceClient(conn).ListNamespaces(ctx, &service.ListNamespacesRequest{}); status.Code(err) == codes.ResourceExhausted {
				return nil
			}
		}
		return unless(false, "every call was let in")
	})
}

func TestAnAgentsTokenOwnsOneNode(t *testing.T) {
	s := newGatewayScene(t)
	victim, thief := s.node.Name, s.addNode("thief").Name
	temporal := service.NewWorkflowServiceClient(s.dial())
	victimToken, thiefToken := s.podToken(testenv.GatewayAccount, victim, gateway.Audience), s.podToken(testenv.GatewayAccount, thief, gateway.Audience)
	asVictim, asThief := s.bearing(victimToken), s.bearing(thiefToken)
	r := s.start()
	poll := &service.PollActivityTaskQueueRequest{TaskQueue: &taskqueuepb.TaskQueue{Name: contract.NodeQueue(victim)}}
	task, err := temporal.PollActivityTaskQueue(asVictim, poll)
	require.NoError(t, err)
	refused := func(_ any, err error) {
		t.Helper()
		assert.Equal(t, codes.PermissionDenied, status.Code(err), "%v", err)
	}

	refused(temporal.PollActivityTaskQueue(asThief, poll))
	refused(temporal.PollActivityTaskQueue(asThief, &service.PollActivityTaskQueueRequest{TaskQueue: &taskqueuepb.TaskQueue{Name: api.TaskQueue}}))
	refused(temporal.PollActivityTaskQueue(asVictim, &service.PollActivityTaskQueueRequest{Namespace: "default", TaskQueue: poll.GetTaskQueue()}))
	refused(temporal.ShutdownWorker(asThief, &service.ShutdownWorkerRequest{TaskQueue: contract.NodeQueue(victim)}))
	const sealBytes = 32
	for _, token := range [][]byte{task.GetTaskToken(), task.GetTaskToken()[sealBytes:]} {
		refused(temporal.RecordActivityTaskHeartbeat(asThief, &service.RecordActivityTaskHeartbeatRequest{TaskToken: token}))
		refused(temporal.RespondActivityTaskCompleted(asThief, &service.RespondActivityTaskCompletedRequest{TaskToken: token}))
		refused(temporal.RespondActivityTaskFailed(asThief, &service.RespondActivityTaskFailedRequest{TaskToken: token}))
		refused(temporal.RespondActivityTaskCanceled(asThief, &service.RespondActivityTaskCanceledRequest{TaskToken: token}))
	}
	refused(temporal.RespondWorkflowTaskCompleted(asVictim, &service.RespondWorkflowTaskCompletedRequest{TaskToken: task.GetTaskToken()}))
	describe := &service.DescribeWorkflowExecutionRequest{Execution: task.GetWorkflowExecution()}
	refused(temporal.DescribeWorkflowExecution(asThief, describe))
	fault := func(workflowID, signal string, source contract.FaultSource) *service.SignalWithStartWorkflowExecutionRequest {
		input, err := converter.GetDefaultDataConverter().ToPayloads(contract.Fault{Source: source, Trigger: contract.Trigger{Xid: 79}, GPU: fakehost.GPU0}, triage.State{Node: victim})
		require.NoError(t, err)
		return &service.SignalWithStartWorkflowExecutionRequest{
			WorkflowId: workflowID, WorkflowType: &commonpb.WorkflowType{Name: api.RecoveryWorkflow}, Input: &commonpb.Payloads{Payloads: input.GetPayloads()[1:]},
			SignalName: signal, SignalInput: &commonpb.Payloads{Payloads: input.GetPayloads()[:1]},
		}
	}
	refused(temporal.SignalWithStartWorkflowExecution(asThief, fault(contract.FaultsID(victim), contract.SignalFault, contract.FromKernel)))
	refused(temporal.SignalWithStartWorkflowExecution(asThief, fault(r.id, api.SignalForce, contract.FromKernel)))
	refused(temporal.SignalWithStartWorkflowExecution(asThief, fault(contract.FaultsID(thief), contract.SignalLook, contract.FromKernel)))
	refused(temporal.SignalWithStartWorkflowExecution(asThief, fault(contract.FaultsID(thief), contract.SignalFault, contract.FromAlert)))

	// Its own report starts only its own fault workflow, whatever type and input it asks for.
	_, err = temporal.SignalWithStartWorkflowExecution(asThief, fault(contract.FaultsID(thief), contract.SignalFault, contract.FromKernel))
	require.NoError(t, err)
	started := (&recovery{s.scene, contract.FaultsID(thief)}).history().GetEvents()[0].GetWorkflowExecutionStartedEventAttributes()
	var state triage.State
	require.NoError(t, converter.GetDefaultDataConverter().FromPayloads(started.GetInput(), &state))
	assert.Equal(t, []string{contract.FaultsWorkflow, thief}, []string{started.GetWorkflowType().GetName(), state.Node})

	// The task is still the victim's, which sees no more of the workflow than that task.
	_, err = temporal.RecordActivityTaskHeartbeat(asVictim, &service.RecordActivityTaskHeartbeatRequest{TaskToken: task.GetTaskToken()})
	require.NoError(t, err)
	described, err := temporal.DescribeWorkflowExecution(asVictim, describe)
	require.NoError(t, err)
	assert.Len(t, described.GetPendingActivities(), 1)
	assert.Nil(t, described.GetWorkflowExecutionInfo().GetMemo())

	// Temporal's own errors reach the agent's client with their types.
	require.NoError(t, s.Client.TerminateWorkflow(s.ctx, r.id, "", "test"))
	options, err := gateway.Route{Address: s.gateway.Address, TokenFile: s.file("token", victimToken+"\r\n"), CAFile: s.gateway.CAFile}.Options(slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	agent, err := client.DialContext(s.ctx, options)
	require.NoError(t, err)
	defer agent.Close()
	err = agent.RecordActivityHeartbeat(s.ctx, task.GetTaskToken())
	assert.ErrorAs(t, err, new(*serviceerror.NotFound))
	assert.NoError(t, temporalx.IgnoreNotFound(err))
}

func TestTheGatewayTakesOnlyAgentsTokensAndTheAPIServerDoesNotTakeThose(t *testing.T) {
	s := newGatewayScene(t)
	_, err := testenv.Create(s.ctx, s.Cluster, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: "tenant"}})
	require.NoError(t, err)
	unbound, err := s.gateway.Token(s.ctx, testenv.GatewayAccount, nil, gateway.Audience)
	require.NoError(t, err)
	temporal := service.NewWorkflowServiceClient(s.dial())

	for why, token := range map[string]string{
		"needs an agent's":        "",
		"no valid token":          "made-up",
		"audience gpu-recovery":   s.podToken(testenv.GatewayAccount, s.node.Name),
		"agents' service account": s.podToken("tenant", s.node.Name, gateway.Audience),
		"bound to no node":        unbound,
	} {
		_, err := temporal.GetSystemInfo(s.bearing(token), &service.GetSystemInfoRequest{})
		assert.Equal(t, codes.Unauthenticated, status.Code(err), why)
		assert.ErrorContains(t, err, why)
	}

	// The refusal does not wait for the request, so nobody without a token can fill the worker's memory.
	silent, err := s.dial().NewStream(s.bearing(""), &grpc.StreamDesc{ClientStreams: true}, service.WorkflowService_GetSystemInfo_FullMethodName)
	require.NoError(t, err)
	assert.Equal(t, codes.Unauthenticated, status.Code(silent.RecvMsg(&emptypb.Empty{})))

	config := rest.AnonymousClientConfig(s.Cluster.Config)
	config.BearerToken, config.Timeout = s.podToken(testenv.GatewayAccount, s.node.Name, gateway.Audience), time.Minute
	_, err = kubernetes.NewForConfigOrDie(config).CoreV1().Nodes().Get(s.ctx, s.node.Name, metav1.GetOptions{})
	assert.True(t, apierrors.IsUnauthorized(err), "%v", err)

	for want, args := range map[string][]string{
		"go together":    {"agent", "--node", "n", "--gateway", s.gateway.Address},
		"want HOST:PORT": {"agent", "--node", "n", "--gateway", "worker", "--token-file", "t", "--gateway-ca", "c"},
		"--gateway-ca":   {"agent", "--node", "n", "--gateway", s.gateway.Address, "--token-file", s.file("token", "t"), "--gateway-ca", s.file("ca", "none")},
		"never open":     {"worker", "--gateway-listen", "127.0.0.1:0"},
		"NAMESPACE/NAME": append([]string{"worker"}, append(s.gateway.WorkerFlags(), "--gateway-service-account", "a/b/c")...),
	} {
		if args = append(args, "--listen", "127.0.0.1:0"); slices.Contains(args, "agent") {
			args = append(args, "--host-root", s.host.Root())
		}
		result := s.cli(args...)
		assert.Equal(t, 1, result.ExitCode, want)
		assert.Contains(t, result.Output(), want)
	}
}
