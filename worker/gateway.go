package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"

	"github.com/spf13/pflag"
	"go.temporal.io/sdk/client"
	"go.uber.org/fx"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx/gateway"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

type gatewayFlags struct{ listen, cert, key, account string }

func (f *gatewayFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.listen, "gateway-listen", "", "address of the agents' gateway to Temporal (default off)")
	flags.StringVar(&f.cert, "gateway-cert", "", "the gateway's certificate, the same on all workers")
	flags.StringVar(&f.key, "gateway-key", "", "that certificate's private key")
	flags.StringVar(&f.account, "gateway-service-account", "gpu-recovery-agent", "the agents' service account, as NAMESPACE/NAME, or NAME in the worker's namespace")
}

func (f *gatewayFlags) check() error {
	if (f.listen == "") != (f.cert == "") || (f.listen == "") != (f.key == "") {
		return errors.New("--gateway-listen, --gateway-cert and --gateway-key go together: the gateway is never open without TLS")
	}
	account := f.accountIn("default")
	if len(validation.IsDNS1123Label(account.Namespace))+len(validation.IsDNS1123Subdomain(account.Name)) > 0 {
		return fmt.Errorf("--gateway-service-account %q: want NAMESPACE/NAME or NAME", f.account)
	}
	return nil
}

func (f *gatewayFlags) accountIn(ownNamespace string) types.NamespacedName {
	namespace, name, both := strings.Cut(text.Fold(f.account), "/")
	if !both {
		namespace, name = ownNamespace, namespace
	}
	return types.NamespacedName{Namespace: namespace, Name: name}
}

func serveGateway(ctx context.Context, lc fx.Lifecycle, p *process, flags *workerFlags, k *kube.Client, log *slog.Logger, t *tasks) error {
	f := flags.gateway
	if f.listen == "" {
		return nil
	}
	// A connection of its own keeps the agents' polls out of the worker's way, and out of its /readyz.
	options, err := p.connect(log)
	if err != nil {
		return err
	}
	upstream, err := client.NewLazyClient(options)
	if err != nil {
		return fmt.Errorf("making the gateway's Temporal client: %w", err)
	}
	lc.Append(fx.StopHook(upstream.Close))
	g, err := gateway.New(gateway.Config{
		Temporal: upstream.WorkflowService(), Namespace: options.Namespace, CertFile: f.cert, KeyFile: f.key, Log: log,
		NodeOf: func(ctx context.Context, token string) (string, string, error) {
			return k.NodeOfToken(ctx, token, gateway.Audience, f.accountIn(k.Namespace))
		},
	})
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.listen)
	if err != nil {
		return fmt.Errorf("serving the gateway: %w", err)
	}
	log.Info("Serving the gateway", "address", listener.Addr().String())
	t.Go(func(ctx context.Context) error { return g.Serve(ctx, listener) })
	return nil
}
