// Package gateway is the agents' way to Temporal. An agent proves its node with a token, and
// may poll that node's queue, answer its tasks and report its faults. Nothing else is passed on.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path"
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
	// maxStreams is above what an agent's 32 activities and its poll need.
	maxStreams = 64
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
		grpc.UnaryInterceptor(g.intercept),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.ConnectionTimeout(10*time.Second),
		// Each idle connection would otherwise keep its own buffers.
		grpc.SharedWriteBuffer(true), grpc.ReadBufferSize(0),
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time: time.Minute, Timeout: 20 * time.Second, MaxConnectionIdle: 5 * time.Minute, MaxConnectionAge: connectionAge,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second, PermitWithoutStream: true}),
	)
	workflowservice.RegisterWorkflowServiceServer(g.server, service)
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

func (g *Gateway) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, forward grpc.UnaryHandler) (response any, err error) {
	node, err := g.tokens.authenticate(ctx)
	if err == nil {
		response, err = call{Gateway: g, node: node, allowance: g.limits.of(node), forward: forward}.serve(ctx, request)
	}
	// Temporal's client has made errors of its own from the statuses, and the agent's needs them back.
	answer := serviceerror.ToStatus(err)
	calls.WithLabelValues(answer.Code().String()).Inc()
	if code := answer.Code(); code == codes.Unauthenticated || code == codes.PermissionDenied || code == codes.ResourceExhausted {
		g.warnings.Do(func() {
			g.log.Warn("An agent's call was refused", "node", node, "address", addressOf(ctx), "method", path.Base(info.FullMethod), "error", answer.Message())
		})
	}
	return response, answer.Err()
}

func denied(format string, args ...any) error {
	return status.Errorf(codes.PermissionDenied, "the gateway refuses this: "+format, args...)
}
