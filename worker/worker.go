package worker

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/worker"
	"go.uber.org/fx"
	"k8s.io/utils/clock"

	"github.com/gpu-recovery/gpu-recovery/activities"
	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/workflows"
)

// A stopping worker fails its waiting activities at once, for another to retry, so it needs little time.
const workerStopTimeout = 10 * time.Second

type workerFlags struct {
	policy          string
	nodeSelector    string
	alertsListen    string
	alertsTokenFile string
	deviceRules     kube.DeviceRuleTrust
	gateway         gatewayFlags
}

func workerCommand(version string) *cobra.Command {
	p, flags := &process{version: version, connect: temporalx.Options}, &workerFlags{}
	cmd := &cobra.Command{
		Use:   "worker",
		Short: "Run the workflows and the cluster's side of each recovery",
		Long:  "Run the workflows and the cluster's side of each recovery. Any number of workers may run.\nIt needs Temporal, and Kubernetes through KUBECONFIG or its pod's service account.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if (flags.alertsListen == "") != (flags.alertsTokenFile == "") {
				return errors.New("--alerts-listen and --alerts-token-file go together: the webhook is never open without a token")
			}
			if err := flags.gateway.check(); err != nil {
				return err
			}
			return p.run(cmd.Context(), 2*workerStopTimeout, fx.Module("worker",
				fx.Supply(flags),
				fx.Provide(openPolicy, newKube, newCluster, newTakeover, newSend),
				fx.Invoke(watchPolicy, pollWorkflows, runSweeper, sweepSteering, watchRejoins, watchHandOvers, keepDesk, keepPools),
				fx.Invoke(watchCluster, serveAlerts, serveGateway, exportFleetMetrics),
			))
		},
	}
	p.addFlags(cmd, ":8080")
	cmd.Flags().StringVar(&flags.policy, "policy", "", "policy file, reloaded when it changes")
	cmd.Flags().StringVar(&flags.nodeSelector, "node-selector", "", "label selector of the nodes to manage (default all)")
	cmd.Flags().StringVar(&flags.alertsListen, "alerts-listen", "", "address of Alertmanager's webhook, POST /alerts (default off)")
	cmd.Flags().StringVar(&flags.alertsTokenFile, "alerts-token-file", "", "file with the bearer token that the webhook asks for")
	cmd.Flags().Var(&flags.deviceRules, "device-taint-rules", "quarantine single GPUs with DeviceTaintRules: auto (where they are served as v1), always or never")
	flags.gateway.add(cmd.Flags())
	return cmd
}

func newKube(flags *workerFlags, p *process, log *slog.Logger, h *health, t *tasks) (*kube.Client, error) {
	k, err := kube.Connect(flags.nodeSelector, "gpu-recovery/"+p.version)
	if err != nil {
		return nil, err
	}
	k.TrustDeviceRules = flags.deviceRules
	h.checks = append(h.checks, func(context.Context) error { return k.Ready() })
	t.Go(func(ctx context.Context) error {
		defer k.Stop()
		retry(ctx, log, "Reading the cluster", func() error { return k.Sync(ctx) })
		<-ctx.Done()
		return nil
	})
	return k, nil
}

func newCluster(flags *workerFlags, k *kube.Client, store *policy.Store, t *temporal) *activities.Cluster {
	search := &temporalx.SearchAttributes{Client: t.Client, Namespace: t.namespace, Log: t.log}
	return &activities.Cluster{Kube: k, Policy: store, Temporal: t.Client, Clock: clock.RealClock{}, Log: t.log, Search: search, ServesGateway: flags.gateway.listen != ""}
}

func pollWorkflows(t *temporal, cluster *activities.Cluster, takeover *temporalx.Takeover) {
	options := worker.Options{
		Identity:          takeover.Identity,
		WorkerStopTimeout: workerStopTimeout,
		Interceptors:      workflows.Interceptors(),
		// Activities here mostly sleep on an informer, and each recovery has two or three.
		MaxConcurrentActivityExecutionSize: 10000,
		MaxConcurrentActivityTaskPollers:   temporalx.WorkerPolls,
		MaxConcurrentWorkflowTaskPollers:   temporalx.WorkerPolls,
	}
	t.poll(api.TaskQueue, options, &temporalx.Interceptor{APIServerReady: cluster.Kube.ServerReady, Takeover: takeover}, func(ctx context.Context, w worker.Worker) {
		workflows.Register(w)
		w.RegisterActivity(cluster)
		_, _ = cluster.Search.Usable(ctx) // registers them; it fails only when the worker stops
	})
}
