package temporalx

import (
	"log/slog"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// Tuned adds what every connection of the product has.
func Tuned(options client.Options, connectTimeout time.Duration, logger *slog.Logger) client.Options {
	options.Logger = log.NewStructuredLogger(logger)
	// Payloads here are small, and gzip would cost both ends more than it saves.
	options.ConnectionOptions.GrpcCompression = &client.GrpcCompressionNone{}
	// gRPC would otherwise wait up to 10 s between tries, longer than a recovery waits for a reset's result after an outage.
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 200*time.Millisecond, 2*time.Second
	options.ConnectionOptions.DialOptions = append(options.ConnectionOptions.DialOptions,
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: connectTimeout}))
	return options
}
