// Package gateway is the agents' way to Temporal. An agent proves its node with a token, and
// may poll that node's queue, answer its tasks and report its faults. Nothing else is passed on.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.temporal.io/api/proxy"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
)

// Audience is that of the agents' tokens. The API server takes no token that is meant for another.
const Audience = "gpu-recovery"

const (
	// unreadBytes is how much of a request is taken in before its token has passed.
	unreadBytes = 64 << 10
	// connectionAge spreads the agents over the workers again after a restart.
	connectionAge = time.Hour
	stopTimeout   = 3 * time.Second
)

var calls = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "gpu_recovery_gateway_calls_total", Help: "Calls of agents to this worker's gateway, by their gRPC code.",
}, []string{"code"})

// Config is what a gateway needs.
type Config struct {
	// Temporal has the worker's credentials for Namespace.
	Temporal  workflowservice.WorkflowServiceClient
	Namespace string
	// CertFile and KeyFile are read for each connection.
	CertFile, KeyFile string
	NodeOf            NodeOf
	Log               *slog.Logger
}

// Gateway keeps nothing that another worker's would need, so an agent may change workers in the middle of a task.
type Gateway struct {
	namespace string
	log       *slog.Logger
	server    *grpc.Server
	keys      *keys
	tokens    *tokens
	limits    *limits
	// stopping ends the polls, and lets the answers finish.
	stopping context.Context
	stop     context.CancelFunc
	warnings rate.Sometimes
}

// New fails if the certificate cannot be read.
func New(config Config) (*Gateway, error) {
	keys, err := loadKeys(config.CertFile, config.KeyFile, config.Log)
	if err != nil {
		return nil, err
	}
	// The agent's headers, its token among them, are not for Temporal.
	service, err := proxy.NewWorkflowServiceProxyServer(proxy.WorkflowServiceProxyOptions{Client: config.Temporal, DisableHeaderForwarding: true})
	if err != nil {
		return nil, fmt.Errorf("making the gateway: %w", err)
	}
	g := &Gateway{
		namespace: config.Namespace, log: config.Log, keys: keys, tokens: newTokens(config.NodeOf), limits: newLimits(),
		warnings: rate.Sometimes{First: 10, Interval: 10 * time.Second},
	}
	g.stopping, g.stop = context.WithCancel(context.Background())
	g.server = grpc.NewServer(
		grpc.Creds(credentials.NewTLS(keys.tlsConfig())),
		grpc.MaxConcurrentStreams(2*maxCalls), grpc.MaxHeaderListSize(2*maxTokenBytes), grpc.StaticStreamWindowSize(unreadBytes),
		grpc.ConnectionTimeout(10*time.Second),
		grpc.ReadBufferSize(0), // each idle connection would keep its own
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time: time.Minute, Timeout: 20 * time.Second, MaxConnectionIdle: 5 * time.Minute, MaxConnectionAge: connectionAge,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingEvery / 2, PermitWithoutStream: true}),
	)
	g.server.RegisterService(g.guarded(workflowservice.WorkflowService_ServiceDesc), service)
	return g, nil
}

// Serve answers until the context ends.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener) error {
	context.AfterFunc(ctx, func() {
		defer time.AfterFunc(stopTimeout, g.server.Stop).Stop()
		g.stop()
		g.server.GracefulStop()
	})
	if err := g.server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
		return fmt.Errorf("serving the gateway: %w", err)
	}
	return nil
}

// guarded serves each method as a stream, which is the same on the wire. gRPC would read a unary request whole before anyone could refuse it.
func (g *Gateway) guarded(service grpc.ServiceDesc) *grpc.ServiceDesc {
	guarded := &grpc.ServiceDesc{ServiceName: service.ServiceName, HandlerType: service.HandlerType}
	for _, method := range service.Methods {
		guarded.Streams = append(guarded.Streams, grpc.StreamDesc{StreamName: method.MethodName, Handler: func(server any, stream grpc.ServerStream) error {
			node, err := g.tokens.authenticate(stream.Context())
			if err == nil {
				err = g.relay(node, server, method, stream)
			}
			return g.conclude(stream.Context(), node, method.MethodName, err)
		}})
	}
	return guarded
}

func (g *Gateway) relay(node string, server any, method grpc.MethodDesc, stream grpc.ServerStream) error {
	allowance := g.limits.of(node)
	if !allowance.calls.Allow() || !allowance.open.TryAcquire(1) {
		return tooMany(node, "calls")
	}
	defer allowance.open.Release(1)
	response, err := method.Handler(server, stream.Context(), stream.RecvMsg, func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, forward grpc.UnaryHandler) (any, error) {
		return call{Gateway: g, node: node, allowance: allowance, forward: forward}.serve(ctx, request)
	})
	if err != nil {
		return err
	}
	return stream.SendMsg(response)
}

// conclude counts a call, and logs a refusal.
func (g *Gateway) conclude(ctx context.Context, node, method string, err error) error {
	// Temporal's client has made errors of its own from the statuses, and the agent's needs them back.
	answer := serviceerror.ToStatus(err)
	calls.WithLabelValues(answer.Code().String()).Inc()
	if code := answer.Code(); code == codes.Unauthenticated || code == codes.PermissionDenied || code == codes.ResourceExhausted {
		g.warnings.Do(func() {
			g.log.Warn("An agent's call was refused", "node", node, "address", addressOf(ctx), "method", method, "error", answer.Message())
		})
	}
	return answer.Err()
}

func denied(format string, args ...any) error {
	return status.Errorf(codes.PermissionDenied, "the gateway refuses this: "+format, args...)
}
