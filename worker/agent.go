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
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/node/machine"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx/gateway"
)

// A stopping agent finishes a running reset first, and each reset has its own deadline.
const agentStopTimeout = time.Hour

type agentFlags struct {
	node, hostRoot, config string
	allowReboot            bool
	gateway                gateway.Route
}

func agentCommand(version string) *cobra.Command {
	p, flags := &process{version: version, connect: temporalx.Options}, &agentFlags{}
	cmd := &cobra.Command{
		Use:   "agent --node NAME",
		Short: "Inspect, reset and verify the GPUs of one node",
		Long:  "Inspect, reset and verify the GPUs of one node. It needs no Kubernetes credentials.\nIt reaches Temporal through a worker's gateway, or else directly.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if flags.node, err = request.NodeName(flags.node); err != nil {
				return errors.New("--" + err.Error())
			}
			if route := flags.gateway; route != (gateway.Route{}) {
				if route.Address == "" || route.TokenFile == "" || route.CAFile == "" {
					return errors.New("--gateway, --token-file and --gateway-ca go together")
				}
				p.connect = route.Options
			}
			return p.run(cmd.Context(), agentStopTimeout, fx.Module("agent",
				fx.Supply(flags),
				fx.Decorate(func(log *slog.Logger) *slog.Logger { return log.With("node", flags.node) }),
				fx.Provide(openMachine, newSend),
				fx.Invoke(pollNodeQueue, watchHost),
			))
		},
	}
	p.addFlags(cmd, ":8081")
	cmd.Flags().StringVar(&flags.node, "node", "", "the Kubernetes node that this machine is (required)")
	cmd.Flags().StringVar(&flags.hostRoot, "host-root", "/", "where the host's sys, proc, dev and var are")
	cmd.Flags().StringVar(&flags.config, "config", "", "the agent's configuration file")
	cmd.Flags().BoolVar(&flags.allowReboot, "allow-reboot", false, "allow the method reboot")
	cmd.Flags().StringVar(&flags.gateway.Address, "gateway", "", "HOST:PORT of the workers' gateway, in place of Temporal's settings")
	cmd.Flags().StringVar(&flags.gateway.TokenFile, "token-file", "", "the pod's service-account token for the gateway, with the audience "+gateway.Audience)
	cmd.Flags().StringVar(&flags.gateway.CAFile, "gateway-ca", "", "the authority that signed the gateway's certificate")
	return cmd
}

func openMachine(ctx context.Context, lc fx.Lifecycle, flags *agentFlags, log *slog.Logger) (*machine.Machine, error) {
	config, err := machine.LoadConfig(flags.config)
	if err != nil {
		return nil, err
	}
	config.Root, config.AllowReboot = flags.hostRoot, flags.allowReboot
	m, err := machine.Open(ctx, config, log)
	if err != nil {
		return nil, err
	}
	lc.Append(fx.StopHook(m.Close))
	return m, nil
}

func pollNodeQueue(m *machine.Machine, t *temporal, p *process, flags *agentFlags) {
	options := worker.Options{
		DisableWorkflowWorker: true, WorkerStopTimeout: agentStopTimeout, MaxConcurrentActivityExecutionSize: 32,
		MaxConcurrentActivityTaskPollers: 1, // Temporal limits a namespace's open polls
	}
	t.poll(contract.NodeQueue(flags.node), options, &temporalx.Interceptor{}, func(_ context.Context, w worker.Worker) {
		w.RegisterActivity(&activities.Node{Machine: m, Clock: clock.RealClock{}, Version: p.version})
	})
}
