package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

const (
	// rowLimit ends a row that is stuck.
	rowLimit = 15 * time.Minute
	// Every node may be recovered at once.
	widePolicy = "pools: [{name: default, maxConcurrent: 100%, maxUnavailable: 100%}]"
)

// lab is one row's own servers, so that no row pays for another's leftovers.
type lab struct {
	*testenv.Site
	t     *testing.T
	ctx   context.Context
	hosts map[string]*fakehost.Host
	// gateway is served by the row's worker, and used by its agents, as in a new install.
	gateway *testenv.Gateway
}

func newLab(t *testing.T, cluster testenv.ClusterOptions) *lab {
	t.Helper()
	return startLab(t, testenv.Options{Cluster: cluster})
}

func startLab(t *testing.T, options testenv.Options) *lab {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), rowLimit)
	t.Cleanup(cancel)
	dir := testenv.LogDir(t)
	servers, err := testenv.Start(ctx, dir, options)
	require.NoError(t, err)
	t.Cleanup(servers.Close)
	site, err := servers.NewSite(ctx, filepath.Join(dir, "site"), "bench")
	require.NoError(t, err)
	t.Cleanup(site.Close)
	gateway, err := site.NewGateway(ctx)
	require.NoError(t, err)
	return &lab{Site: site, gateway: gateway, t: t, ctx: ctx, hosts: map[string]*fakehost.Host{}}
}

func (l *lab) startWorker() *testenv.Daemon { return l.startWorkerWith(widePolicy) }

func (l *lab) startWorkerWith(policy string) *testenv.Daemon {
	require.NoError(l.t, os.WriteFile(l.policyFile(), []byte(policy), 0o600))
	worker, err := l.StartWorker(l.ctx, append(l.gateway.WorkerFlags(), "--policy", l.policyFile())...)
	require.NoError(l.t, err)
	return worker
}

func (l *lab) policyFile() string { return filepath.Join(l.Dir, "policy.yaml") }

// startAgent needs the worker to be running.
func (l *lab) startAgent(node string) *testenv.Daemon {
	agent, err := l.gateway.StartAgent(l.ctx, node, l.hosts[node].Root())
	require.NoError(l.t, err)
	return agent
}

// labelSide keeps a workload's pods on one contender's nodes.
const labelSide = "side"

// addNode adds a node, and the host behind it.
func (l *lab) addNode(name string) {
	_, err := l.AddNode(l.ctx, name, map[string]string{labelSide: name})
	require.NoError(l.t, err)
	host, err := fakehost.New(filepath.Join(l.Dir, name))
	require.NoError(l.t, err)
	l.t.Cleanup(func() { assert.NoError(l.t, host.Close()) })
	l.hosts[name] = host
}

// runPods puts pods of one app on each node, and returns them once all run.
func (l *lab) runPods(app string, each int, nodes ...string) []*corev1.Pod {
	l.inParallel(each*len(nodes), func(i int) error {
		_, err := testenv.Create(l.ctx, l.Cluster, testenv.Pod(l.Name, fmt.Sprint(app, "-", i), testenv.On(nodes[i/each]), testenv.Labeled(testenv.LabelApp, app)))
		return err
	})
	pods, err := l.Cluster.AwaitPods(l.ctx, l.Name, app, each*len(nodes))
	require.NoError(l.t, err)
	return pods
}

func (l *lab) inParallel(count int, do func(int) error) {
	var group errgroup.Group
	group.SetLimit(16)
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	require.NoError(l.t, group.Wait())
}

func (l *lab) startRecovery(node string) (client.WorkflowRun, error) {
	request := api.Request{Node: node, GPUs: []string{fakehost.GPU0}, Method: api.MethodFLR}
	return l.Client.ExecuteWorkflow(l.ctx, client.StartWorkflowOptions{TaskQueue: api.TaskQueue}, api.RecoveryWorkflow, request)
}

// stopwatch notes when a watch first shows what it waits for.
func (l *lab) stopwatch(events watch.Interface, isIt func(watch.Event) bool) (read func() time.Time) {
	seen := make(chan time.Time, 1)
	go func() {
		defer close(seen)
		defer events.Stop()
		for event := range events.ResultChan() {
			if isIt(event) {
				seen <- time.Now()
				return
			}
		}
	}()
	return func() time.Time {
		at, ok := <-seen
		require.True(l.t, ok, "the watch ended first")
		return at
	}
}

// named watches from the API server's cache. Without a version it would wait for that to catch up, and may time out.
func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: "0"}
}

// secondsToUntaint times a recovery from just before its start until a watch shows the taint gone.
func (l *lab) secondsToUntaint(node string, begin func() (finish func())) float64 {
	events, err := l.Cluster.Client.CoreV1().Nodes().Watch(l.ctx, named(node))
	require.NoError(l.t, err)
	var wasTainted bool
	untainted := l.stopwatch(events, func(event watch.Event) bool {
		now, ok := event.Object.(*corev1.Node)
		// kubectl drain also cordons, but no controller here turns that into a taint.
		tainted := ok && len(now.Spec.Taints) > 0
		wasTainted = wasTainted || tainted
		return ok && wasTainted && !tainted
	})
	began := time.Now()
	begin()()
	return untainted().Sub(began).Seconds()
}
