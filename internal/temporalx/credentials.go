package temporalx

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

const (
	apiKeyFileSetting = "TEMPORAL_API_KEY_FILE"
	// apiKeyFresh keeps a busy process from reading its key for every call.
	apiKeyFresh = time.Second
)

// loadProfile reads Temporal's own settings, and the API key's file.
func loadProfile() (envconfig.ClientConfigProfile, error) {
	profile, err := envconfig.LoadClientConfigProfile(envconfig.LoadClientConfigProfileOptions{})
	path := os.Getenv(apiKeyFileSetting)
	if err != nil || path == "" {
		return profile, err
	}
	if os.Getenv("TEMPORAL_API_KEY") != "" {
		return profile, fmt.Errorf("set TEMPORAL_API_KEY or %s, not both", apiKeyFileSetting)
	}
	key, err := os.ReadFile(path)
	if err != nil {
		return profile, fmt.Errorf("%s: %w", apiKeyFileSetting, err)
	}
	words := strings.Fields(strings.TrimPrefix(string(key), "\ufeff"))
	if len(words) != 1 {
		return profile, fmt.Errorf("%s: %s must hold the key and nothing else", apiKeyFileSetting, path)
	}
	profile.APIKey = words[0]
	return profile, nil
}

func loadAPIKey() (string, error) {
	profile, err := loadProfile()
	if err == nil && profile.APIKey == "" {
		err = errors.New("the settings have no API key any more")
	}
	return profile.APIKey, err
}

func loadTLS() (credentials.TransportCredentials, error) {
	profile, err := envconfig.LoadClientConfigProfile(envconfig.LoadClientConfigProfileOptions{})
	if err != nil {
		return nil, err
	}
	options, err := profile.ToClientOptions(envconfig.ToClientOptionsRequest{})
	if err == nil && options.ConnectionOptions.TLS == nil {
		err = errors.New("the settings have no TLS any more")
	}
	return credentials.NewTLS(options.ConnectionOptions.TLS), err
}

// followRotation has a client read its certificates for each new connection, and its API key as it calls.
func followRotation(options *client.Options, profile envconfig.ClientConfigProfile, log *slog.Logger) {
	if profile.APIKey != "" {
		key := &rotating[string]{what: "API key", load: loadAPIKey, fresh: apiKeyFresh, log: log, last: profile.APIKey}
		options.Credentials = client.NewAPIKeyDynamicCredentials(func(context.Context) (string, error) { return key.current(), nil })
	}
	if connection := &options.ConnectionOptions; connection.TLS != nil && profile.TLS != nil {
		first := credentials.NewTLS(connection.TLS)
		files := &rotating[credentials.TransportCredentials]{what: "certificates", load: loadTLS, log: log, last: first}
		lastGood := func() (credentials.TransportCredentials, error) { return files.current(), nil }
		connection.DialOptions = append(connection.DialOptions, WithReloadedTLS(first, lastGood))
	}
}

// rotating is a credential whose files change. While they are unusable, as in mid-write, the last good one serves.
type rotating[T any] struct {
	what  string
	load  func() (T, error)
	fresh time.Duration
	log   *slog.Logger

	mu     sync.Mutex
	last   T
	readAt time.Time
	warned bool
}

func (r *rotating[T]) current() T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.readAt) < r.fresh {
		return r.last
	}
	loaded, err := r.load()
	if err == nil {
		r.last = loaded
	} else if !r.warned {
		r.log.Warn("A credential for Temporal cannot be read, so the last good one stays in use", "credential", r.what, "error", err)
	}
	r.readAt, r.warned = time.Now(), err != nil
	return r.last
}

// WithReloadedTLS has each new connection load its whole configuration, since tls.Config has no callback for the authorities that a client trusts.
func WithReloadedTLS(first credentials.TransportCredentials, load func() (credentials.TransportCredentials, error)) grpc.DialOption {
	return grpc.WithTransportCredentials(reloadedTLS{first, load})
}

type reloadedTLS struct {
	credentials.TransportCredentials
	load func() (credentials.TransportCredentials, error)
}

func (r reloadedTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	current, err := r.load()
	if err != nil {
		return nil, nil, err
	}
	return current.ClientHandshake(ctx, authority, conn)
}

func (r reloadedTLS) Clone() credentials.TransportCredentials { return r }
