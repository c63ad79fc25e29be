package testenv

import (
	"bytes"
	"context"
	"crypto/tls"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	texttemplate "text/template"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// ProductionSwitch is the environment variable that makes every Temporal a production one.
const ProductionSwitch = "PRODUCTION_TEMPORAL"

// OnProduction reports whether ProductionSwitch is set.
func OnProduction() bool { return os.Getenv(ProductionSwitch) != "" }

//go:embed production.yaml
var productionConfig string

// production is what the real server has beyond the development one. Its clients need a certificate
// and an API key. The product's key makes it a writer in its namespace, and the tests' own an admin.
type production struct {
	issuer atomic.Pointer[issuer]
	keySet *httptest.Server
	// wiped has the next start begin with empty databases.
	wiped atomic.Bool
	// searchable has the namespaces to which an admin has added the search attributes.
	searchable sync.Map
}

func (t *Temporal) startProduction(ctx context.Context, options TemporalOptions) error {
	path, err := Tool(ctx, "temporal-server")
	if err != nil {
		return err
	}
	p := &production{}
	p.keySet = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(p.issuer.Load().keySet())
	}))
	t.production = p
	if t.Database, err = startPostgres(ctx, t.dir); err != nil {
		return err
	}
	services, err := t.writeConfig(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(t.RotateCredentials(), t.Configure(options.DynamicConfig...)); err != nil {
		return err
	}
	argv := []string{path, "--config-file", filepath.Join(t.dir, "config.yaml"), "start"}
	for _, service := range services {
		argv = append(argv, "--service", service)
	}
	t.Server = newProcess(t.dir, "temporal", argv, nil, t.servesDefault)
	p.wiped.Store(true)
	t.Server.prepare = func(ctx context.Context) error {
		if !p.wiped.Swap(false) && options.Persistent {
			return nil
		}
		return t.Database.makeSchemas(ctx)
	}
	return t.Server.Start(ctx)
}

func (t *Temporal) writeConfig(ctx context.Context) (services []string, _ error) {
	type ports struct{ GRPC, Membership string }
	// The server's own calls go through the internal frontend, which asks for no credentials.
	all := map[string]*ports{"frontend": {}, "internal-frontend": {}, "history": {}, "matching": {}, "worker": {}}
	for _, service := range all {
		if err := reservePorts(ctx, &service.GRPC, &service.Membership); err != nil {
			return nil, err
		}
	}
	t.Address = local(all["frontend"].GRPC)
	var config bytes.Buffer
	err := texttemplate.Must(texttemplate.New("").Parse(productionConfig)).Execute(&config, map[string]any{
		"Dir": t.dir, "Address": t.Address, "Database": local(t.Database.port), "User": databaseUser, "KeySet": t.production.keySet.URL, "Services": all,
	})
	return slices.Sorted(maps.Keys(all)), errors.Join(err, os.WriteFile(filepath.Join(t.dir, "config.yaml"), config.Bytes(), 0o600))
}

// Configure replaces a production server's DynamicConfig, which it reads within 5 s.
func (t *Temporal) Configure(settings ...string) error {
	// As on the development server, since tests ask over and over for what they await.
	asDevelopment := []string{"frontend.namespaceRPS.visibility=100", "system.forceSearchAttributesCacheRefreshOnRead=true"}
	values := map[string][]map[string]json.RawMessage{}
	for _, setting := range slices.Concat(asDevelopment, cheapNamespaces, settings) {
		key, value, _ := strings.Cut(setting, "=")
		values[key] = []map[string]json.RawMessage{{"value": json.RawMessage(value)}}
	}
	text, err := json.MarshalIndent(values, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(t.dir, "dynamic.yaml"), text, 0o600)
}

// RotateCredentials makes a new authority, with new certificates and API keys, in the old ones' files.
// A production server refuses the old ones from its next start.
func (t *Temporal) RotateCredentials() error {
	next, err := newIssuer(t.dir)
	if err == nil {
		t.production.issuer.Store(next)
		issuers.Store(t.Address, next)
	}
	return err
}

// Credentials are the settings that make a client a writer in a namespace. A development server needs none.
func (t *Temporal) Credentials(namespace string) []string {
	if t.production == nil {
		return nil
	}
	return []string{
		"TEMPORAL_TLS_SERVER_CA_CERT_PATH=" + filepath.Join(t.dir, authorityCertFile),
		"TEMPORAL_TLS_CLIENT_CERT_PATH=" + filepath.Join(t.dir, clientCertFile),
		"TEMPORAL_TLS_CLIENT_KEY_PATH=" + filepath.Join(t.dir, clientKeyFile),
		"TEMPORAL_API_KEY=" + t.production.issuer.Load().apiKey(namespace+":write"),
	}
}

// asAdmin keeps working through a rotation.
func (p *production) asAdmin(options *client.Options) {
	options.ConnectionOptions.TLS = &tls.Config{
		InsecureSkipVerify:   true, // the authority may change, and the server is this process's own child
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &p.issuer.Load().client, nil },
	}
	options.Credentials = client.NewAPIKeyDynamicCredentials(func(context.Context) (string, error) {
		return p.issuer.Load().apiKey("temporal-system:admin"), nil
	})
}

// servesDefault also registers that namespace, which the development server does by itself.
func (t *Temporal) servesDefault(ctx context.Context) error {
	c, err := t.dial(ctx, client.DefaultNamespace)
	if err != nil {
		return err
	}
	defer c.Close()
	// Unlike a count, this needs the matching service.
	_, err = c.DescribeTaskQueue(ctx, "probe", enumspb.TASK_QUEUE_TYPE_ACTIVITY)
	if _, missing := errors.AsType[*serviceerror.NamespaceNotFound](err); missing {
		return errors.Join(err, register(ctx, c, client.DefaultNamespace))
	}
	return err
}

// addSearchAttributes does an admin's part of the installation, as a writer may not.
func (t *Temporal) addSearchAttributes(ctx context.Context, c client.Client, namespace string) error {
	keyword := enumspb.INDEXED_VALUE_TYPE_KEYWORD
	_, err := c.OperatorService().AddSearchAttributes(ctx, &operatorservice.AddSearchAttributesRequest{
		Namespace:        namespace,
		SearchAttributes: map[string]enumspb.IndexedValueType{api.SearchNode: keyword, api.SearchPool: keyword, api.SearchPhase: keyword},
	})
	if _, full := errors.AsType[*serviceerror.InvalidArgument](err); full {
		return nil // a test has used up the room for them
	} else if err != nil {
		return fmt.Errorf("adding the search attributes: %w", err)
	}
	t.production.searchable.Store(namespace, true)
	return Await(ctx, "the search attributes", func(ctx context.Context) error {
		_, err := c.CountWorkflow(ctx, &workflowservice.CountWorkflowExecutionsRequest{Query: api.SearchNode + " = '-'"})
		return err
	})
}

func (t *Temporal) isSearchable(namespace string) bool {
	_, added := t.production.searchable.Load(namespace)
	return added
}
