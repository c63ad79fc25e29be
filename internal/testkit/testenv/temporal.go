package testenv

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"google.golang.org/protobuf/types/known/durationpb"
)

const databaseFile = "temporal.db"

// cheapNamespaces are usable at once too, since each test makes one.
var cheapNamespaces = []string{
	"worker.perNamespaceWorkerCount=0",
	"matching.numTaskqueueReadPartitions=1",
	"matching.numTaskqueueWritePartitions=1",
	`system.namespaceCacheRefreshInterval="1s"`,
}

// TemporalOptions add to a headless server that keeps its state in memory.
type TemporalOptions struct {
	UI bool
	// Production asks for the real server on PostgreSQL, with mTLS and an authorizer, and no UI.
	Production bool
	// Persistent keeps the state in a database file, so that it survives a restart.
	Persistent bool
	// DynamicConfig has further settings of the server, each as KEY=JSON.
	DynamicConfig []string
}

// Temporal is a real Temporal: the development server, or a production one.
type Temporal struct {
	Address string
	// UI is the Web UI's URL, if the options ask for it.
	UI string
	// Server may be killed and started again; it keeps its address.
	Server *Process
	// Database is a production server's.
	Database *Postgres

	dir        string
	production *production
}

// StartTemporal starts a server that keeps its files and log in dir.
func StartTemporal(ctx context.Context, dir string, options TemporalOptions) (*Temporal, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	t := &Temporal{dir: dir}
	start := t.startDevelopment
	if options.Production || OnProduction() {
		start = t.startProduction
	}
	if err := start(ctx, options); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Temporal) startDevelopment(ctx context.Context, options TemporalOptions) error {
	path, err := Tool(ctx, "temporal")
	if err != nil {
		return err
	}
	var port, httpPort, metricsPort, uiPort string
	if err := reservePorts(ctx, &port, &httpPort, &metricsPort, &uiPort); err != nil {
		return err
	}
	t.Address = local(port)
	argv := []string{
		path, "server", "start-dev", "--ip=" + loopback, "--port=" + port, "--http-port=" + httpPort, "--metrics-port=" + metricsPort,
		"--disable-config-file", "--disable-config-env",
	}
	for _, setting := range slices.Concat(cheapNamespaces, options.DynamicConfig) {
		argv = append(argv, "--dynamic-config-value="+setting)
	}
	if options.UI {
		t.UI = "http://" + local(uiPort)
		argv = append(argv, "--ui-port="+uiPort)
	} else {
		argv = append(argv, "--headless")
	}
	if options.Persistent {
		argv = append(argv, "--db-filename="+filepath.Join(t.dir, databaseFile))
	}
	t.Server = newProcess(t.dir, "temporal", argv, nil, func(ctx context.Context) error {
		return t.serves(ctx, client.DefaultNamespace)
	})
	return t.Server.Start(ctx)
}

// Close ends the server. Its log stays.
func (t *Temporal) Close() {
	if t.Server != nil {
		t.Server.Kill()
	}
	if t.Database != nil {
		t.Database.close()
	}
	if t.production != nil {
		t.production.keySet.Close()
	}
}

// Wipe kills the server and deletes its database. Started again, it has only the default namespace.
func (t *Temporal) Wipe() error {
	t.Server.Kill()
	if t.production != nil {
		t.production.wiped.Store(true)
	}
	var err error
	for _, suffix := range []string{"", "-wal", "-shm", "-journal"} {
		err = errors.Join(err, os.RemoveAll(filepath.Join(t.dir, databaseFile+suffix)))
	}
	return err
}

// NewNamespace registers a namespace and returns a client for it, which the caller closes.
func (t *Temporal) NewNamespace(ctx context.Context, name string) (client.Client, error) {
	c, err := t.dial(ctx, name)
	if err != nil {
		return nil, err
	}
	if err = register(ctx, c, name); err == nil {
		err = Await(ctx, "namespace "+name, func(ctx context.Context) error { return t.serves(ctx, name) })
	}
	if err == nil && t.production != nil && t.isSearchable(name) { // it is back after a loss of data
		err = t.addSearchAttributes(ctx, c, name)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func register(ctx context.Context, c client.Client, namespace string) error {
	_, err := c.WorkflowService().RegisterNamespace(ctx, &workflowservice.RegisterNamespaceRequest{
		Namespace: namespace, WorkflowExecutionRetentionPeriod: durationpb.New(24 * time.Hour),
	})
	return err
}

func (t *Temporal) serves(ctx context.Context, namespace string) error {
	c, err := t.dial(ctx, namespace)
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.CountWorkflow(ctx, &workflowservice.CountWorkflowExecutionsRequest{})
	return err
}

func (t *Temporal) dial(ctx context.Context, namespace string) (client.Client, error) {
	return client.DialContext(ctx, t.ClientOptions(namespace))
}

// ClientOptions are those of a client that may do anything.
func (t *Temporal) ClientOptions(namespace string) client.Options {
	options := client.Options{
		HostPort: t.Address, Namespace: namespace, Identity: "testenv",
		Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler)),
	}
	if t.production != nil {
		t.production.asAdmin(&options)
	}
	return options
}
