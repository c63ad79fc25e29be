package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"time"

	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// anyNamespace stands for the workers' namespace, which an agent does not know.
const anyNamespace = "gpu-recovery-gateway"

// An agent leaves a frozen worker for another well before a recovery takes it for absent.
const pingEvery, answerTimeout = 10 * time.Second, 4 * time.Second

// Route is an agent's way to a gateway. Both files are read whenever they are needed, since they are renewed.
type Route struct{ Address, TokenFile, CAFile string }

// Options are those of a Temporal client that goes through the gateway. They use none of Temporal's settings.
func (r Route) Options(log *slog.Logger) (options client.Options, err error) {
	if _, _, err := net.SplitHostPort(r.Address); err != nil {
		return options, fmt.Errorf("--gateway %q: want HOST:PORT", r.Address)
	}
	if _, err := r.token(context.Background()); err != nil {
		return options, err
	}
	trust, err := r.trust()
	if err != nil {
		return options, err
	}
	options = client.Options{
		HostPort: r.Address, Namespace: anyNamespace, Credentials: client.NewAPIKeyDynamicCredentials(r.token), WorkerHeartbeatInterval: -1,
	}
	options.ConnectionOptions.DialOptions = []grpc.DialOption{temporalx.WithReloadedTLS(trust, r.trust)}
	options.ConnectionOptions.KeepAliveTime, options.ConnectionOptions.KeepAliveTimeout = pingEvery, answerTimeout
	return temporalx.Tuned(options, answerTimeout, log), nil
}

func (r Route) token(context.Context) (string, error) {
	text, err := os.ReadFile(r.TokenFile)
	if err != nil {
		return "", fmt.Errorf("reading --token-file: %w", err)
	}
	token := strings.TrimSpace(string(text))
	if token == "" {
		return "", fmt.Errorf("--token-file %s is empty", r.TokenFile)
	}
	return token, nil
}

func (r Route) trust() (credentials.TransportCredentials, error) {
	trust, err := credentials.NewClientTLSFromFile(r.CAFile, "")
	if err != nil {
		return nil, fmt.Errorf("reading --gateway-ca %s: %w", r.CAFile, err)
	}
	return trust, nil
}
