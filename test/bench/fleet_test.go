package bench

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/worker"
	"k8s.io/utils/clock"

	"github.com/gpu-recovery/gpu-recovery/activities"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/node/faults"
	"github.com/gpu-recovery/gpu-recovery/internal/node/machine"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx/gateway"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func manyNodes(t *testing.T) []figure {
	few, many := shrunk(20), shrunk(200)
	l := newLab(t, testenv.ClusterOptions{Kubelet: true})
	l.startWorker()
	l.recoverAtOnce("warm", 1)
	fewSeconds, fewRecovered := l.recoverAtOnce("few", few)
	manySeconds, manyRecovered := l.recoverAtOnce("many", many)

	baseline, each := fewSeconds/float64(few), manySeconds/float64(many)
	perNode := plain(fmt.Sprintf("time per node, %d at once against %d", many, few), each, "s")
	perNode.baseline, perNode.ratio = amount(baseline, "s"), fmt.Sprintf("%.2fx", each/baseline)
	return []figure{
		plain(fmt.Sprintf("recovered, of %d nodes with 5 pods each", few+many), float64(fewRecovered+manyRecovered), "").judged("all", fewRecovered+manyRecovered == few+many),
		perNode.judged("at most 1.5x", each <= 1.5*baseline),
		plain(fmt.Sprintf("all %d, first start to last end", many), manySeconds, "s"),
	}
}

func (l *lab) recoverAtOnce(group string, count int) (seconds float64, recovered int) {
	nodes := make([]string, count)
	for i := range nodes {
		nodes[i] = fmt.Sprint(group, "-", i)
		l.addNode(nodes[i])
		l.serveInProcess(nodes[i])
	}
	l.runPods(group, 5, nodes...)
	time.Sleep(settling)

	began, runs := time.Now(), make([]client.WorkflowRun, count)
	l.inParallel(count, func(i int) (err error) {
		runs[i], err = l.startRecovery(nodes[i])
		return err
	})
	for i, run := range runs {
		if assert.NoError(l.t, run.Get(l.ctx, nil), nodes[i]) && assert.Len(l.t, l.hosts[nodes[i]].Resets(), 1, nodes[i]) {
			recovered++
		}
	}
	return time.Since(began).Seconds(), recovered
}

// agentOptions connect as a node's agent does.
func (l *lab) agentOptions(node string) (client.Options, error) {
	silent := slog.New(slog.DiscardHandler)
	if *direct {
		return temporalx.Tuned(l.Temporal.ClientOptions(l.Name), time.Minute, silent), nil
	}
	tokenFile, err := l.gateway.TokenFile(l.ctx, node)
	if err != nil {
		return client.Options{}, err
	}
	return gateway.Route{Address: l.gateway.Address, TokenFile: tokenFile, CAFile: l.gateway.CAFile}.Options(silent)
}

// connectionOf needs the worker to be running.
func (l *lab) connectionOf(node string) client.Client {
	options, err := l.agentOptions(node)
	require.NoError(l.t, err)
	temporal, err := client.DialContext(l.ctx, options)
	require.NoError(l.t, err)
	l.t.Cleanup(temporal.Close)
	return temporal
}

// serveInProcess is a node's agent without a process of its own, of which one machine could not hold hundreds.
func (l *lab) serveInProcess(node string) {
	m, err := machine.Open(l.ctx, machine.Config{Root: l.hosts[node].Root()}, slog.New(slog.DiscardHandler))
	require.NoError(l.t, err)
	agent := worker.New(l.connectionOf(node), contract.NodeQueue(node), worker.Options{
		DisableWorkflowWorker: true, Interceptors: []interceptor.WorkerInterceptor{&temporalx.Interceptor{}},
		MaxHeartbeatThrottleInterval: contract.HeartbeatEvery / 2, MaxConcurrentActivityTaskPollers: 1,
	})
	agent.RegisterActivity(&activities.Node{Machine: m, Clock: clock.RealClock{}})
	require.NoError(l.t, agent.Start())
	l.t.Cleanup(func() {
		agent.Stop()
		assert.NoError(l.t, m.Close())
	})
}

// watchKernelInProcess reports a host's kernel lines as its agent would.
func (l *lab) watchKernelInProcess(node string) {
	ctx, cancel := context.WithCancel(l.ctx)
	temporal := l.connectionOf(node)
	var watching sync.WaitGroup
	watching.Go(func() {
		err := faults.Watch(ctx, l.hosts[node].Root(), slog.New(slog.DiscardHandler), func(ctx context.Context, f gpu.Fault) error {
			return temporalx.SignalFaults(ctx, temporal, node, contract.SignalFault, triage.FromAgent(contract.FromKernel, f))
		})
		if ctx.Err() == nil {
			assert.NoError(l.t, err)
		}
	})
	l.t.Cleanup(func() {
		cancel()
		watching.Wait()
	})
}
