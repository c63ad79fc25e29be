package bench

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	sdkworker "go.temporal.io/sdk/worker"
	"google.golang.org/grpc"

	"github.com/gpu-recovery/gpu-recovery/activities"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// manyAgents has a crowd of agents poll a production Temporal: first with its poller limit raised, then with the default.
func manyAgents(t *testing.T) []figure {
	const node = "gpu"
	// A minute holds one long poll of each agent.
	agents, defaultLimit, lasts := shrunk(5000), shrunk(1200), shrunk(time.Minute)
	limit := func(polls int) string { return fmt.Sprint("frontend.namespaceCount=", polls) }
	l := startLab(t, testenv.Options{Temporal: testenv.TemporalOptions{Production: true, DynamicConfig: []string{limit(2 * agents)}}})
	l.addNode(node)
	c := &crowd{lab: l}
	l.inParallel(agents-1, func(i int) error {
		_, err := l.AddNode(l.ctx, c.node(i), nil)
		return err
	})
	if *shrink > 1 {
		l.Settings = []string{fmt.Sprint("TEMPORAL_POLLER_LIMIT=", defaultLimit)}
	}
	agent := c.startDaemons(node)
	alone := l.secondsToServe(agent, node)
	doctor, err := l.Run(l.ctx, l.Binary, "doctor", node)
	require.NoError(t, err)
	require.Contains(t, doctor.Stdout, "frontend.namespaceCount", "doctor does not warn")

	began := time.Now()
	c.join(agents - 1)
	figures := []figure{plain(fmt.Sprintf("until %d agents poll, each on its own connection", agents), time.Since(began).Seconds(), "s")}
	time.Sleep(settling)
	figures = append(figures, c.idle(lasts)...)
	served := plain("kill of an agent to the end of a recovery there (baseline: no crowd)", l.secondsToServe(agent, node), "s")
	served.baseline = amount(alone, "s")

	require.NoError(t, l.Temporal.Configure(limit(defaultLimit)))
	agent.Kill()
	require.NoError(t, testenv.Await(l.ctx, "the lower limit", c.isRefused))
	return append(figures, served,
		figure{work: "doctor warns, before the crowd polls", value: "yes"},
		plain(fmt.Sprintf("at a limit of %d, an agent's start until /readyz names it", defaultLimit), l.secondsToRefusal(agent), "s"))
}

func (l *lab) secondsToServe(agent *testenv.Daemon, node string) float64 {
	began := time.Now()
	require.NoError(l.t, agent.Restart(l.ctx))
	l.product(node).begin()()
	return time.Since(began).Seconds()
}

// secondsToRefusal starts an agent until it finds no place. Now and then one gets the place of a poll that has just ended.
func (l *lab) secondsToRefusal(agent *testenv.Daemon) (seconds float64) {
	require.NoError(l.t, testenv.Await(l.ctx, "an agent to be refused", func(ctx context.Context) error {
		defer agent.Kill()
		began := time.Now()
		if err := agent.Launch(); err != nil {
			return err
		}
		return testenv.AwaitWithin(ctx, 15*time.Second, "/readyz to name the limit", func(ctx context.Context) error {
			page, err := testenv.Get(ctx, agent.URL+"/readyz")
			if seconds = time.Since(began).Seconds(); err == nil || !strings.Contains(page, "poller limit") {
				return fmt.Errorf("it says %q", page)
			}
			return nil
		})
	}))
	return seconds
}

// crowd is many agents in this process. They poll as real ones do, and get no task.
type crowd struct {
	*lab
	worker *testenv.Daemon

	requests, openPolls, failedPolls atomic.Int64
}

func (*crowd) node(i int) string { return fmt.Sprint("crowd-", i) }

// startDaemons starts the worker, and returns the one real agent.
func (c *crowd) startDaemons(node string) *testenv.Daemon {
	var err error
	c.worker, err = c.StartWorker(c.ctx, c.gateway.WorkerFlags()...)
	require.NoError(c.t, err)
	start := c.gateway.StartAgent
	if *direct {
		start = c.StartAgent
	}
	agent, err := start(c.ctx, node, c.hosts[node].Root())
	require.NoError(c.t, err)
	return agent
}

func (c *crowd) dial(node string) (client.Client, error) {
	options, err := c.agentOptions(node)
	if err != nil {
		return nil, err
	}
	options.ConnectionOptions.DialOptions = append(options.ConnectionOptions.DialOptions, grpc.WithChainUnaryInterceptor(c.count))
	return client.NewLazyClient(options)
}

func (c *crowd) join(count int) {
	clients, workers := make([]client.Client, count), make([]sdkworker.Worker, count)
	c.t.Cleanup(func() {
		for i := range count {
			if workers[i] != nil {
				clients[i].Close() // first, so that the worker has no Temporal to take leave of
				go workers[i].Stop()
			}
		}
	})
	c.inParallel(count, func(i int) (err error) {
		if clients[i], err = c.dial(c.node(i)); err != nil {
			return err
		}
		return testenv.Await(c.ctx, c.node(i)+" to start", func(context.Context) error {
			workers[i] = sdkworker.New(clients[i], contract.NodeQueue(c.node(i)), sdkworker.Options{
				DisableWorkflowWorker: true, MaxConcurrentActivityExecutionSize: 32, MaxConcurrentActivityTaskPollers: 1,
			})
			workers[i].RegisterActivity(&activities.Node{})
			return workers[i].Start()
		})
	})
	require.NoError(c.t, testenv.Await(c.ctx, "the crowd to poll", func(context.Context) error {
		if open := c.openPolls.Load(); open < int64(count) {
			return fmt.Errorf("%d do", open)
		}
		return nil
	}))
}

func (c *crowd) count(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	c.requests.Add(1)
	if _, isPoll := request.(*workflowservice.PollActivityTaskQueueRequest); !isPoll {
		return invoke(ctx, method, request, reply, cc, options...)
	}
	c.openPolls.Add(1)
	defer c.openPolls.Add(-1)
	err := invoke(ctx, method, request, reply, cc, options...)
	if err != nil {
		c.failedPolls.Add(1)
	}
	return err
}

// isRefused makes one more poll.
func (c *crowd) isRefused(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	_, err := c.Client.WorkflowService().PollActivityTaskQueue(ctx, &workflowservice.PollActivityTaskQueueRequest{
		Namespace: c.Name, TaskQueue: &taskqueuepb.TaskQueue{Name: "one-more"},
	})
	if _, refused := errors.AsType[*serviceerror.ResourceExhausted](err); !refused {
		return errors.Join(errors.New("a poll is not refused"), err)
	}
	return nil
}

// idle measures what the crowd costs while nothing happens.
func (c *crowd) idle(lasts time.Duration) []figure {
	server := &testenv.Daemon{Process: c.Temporal.Server}
	requests, failed, serverBefore, databaseBefore := c.requests.Load(), c.failedPolls.Load(), c.usageOf(server), c.databaseUsage()
	workerBefore := c.usageOf(c.worker)
	time.Sleep(lasts)
	serverAfter, databaseAfter, workerAfter := c.usageOf(server), c.databaseUsage(), c.usageOf(c.worker)
	return []figure{
		plain("Temporal's resident memory", serverAfter.resident, "MiB"),
		plain(fmt.Sprintf("Temporal's share of a core, over %s", lasts), 100*(serverAfter.cpuSeconds-serverBefore.cpuSeconds)/lasts.Seconds(), "%"),
		plain("PostgreSQL's proportional memory", databaseAfter.resident, "MiB"),
		plain("PostgreSQL's share of a core", 100*(databaseAfter.cpuSeconds-databaseBefore.cpuSeconds)/lasts.Seconds(), "%"),
		plain("the worker's resident memory", workerAfter.resident, "MiB"),
		plain("the worker's share of a core", 100*(workerAfter.cpuSeconds-workerBefore.cpuSeconds)/lasts.Seconds(), "%"),
		plain("agents' requests a second", float64(c.requests.Load()-requests)/lasts.Seconds(), ""),
		atMost("polls that failed meanwhile", float64(c.failedPolls.Load()-failed), 0),
	}
}

// databaseUsage adds up PostgreSQL's processes, and counts the memory that they share once.
func (c *crowd) databaseUsage() (sum usage) {
	const ticksPerSecond = 100
	processes, err := procfs.AllProcs()
	require.NoError(c.t, err)
	for _, process := range processes {
		stat, err := process.Stat()
		if first := c.Temporal.Database.PID(); err != nil || (stat.PID != first && stat.PPID != first) {
			continue
		}
		sum.cpuSeconds += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
		if memory, err := process.ProcSMapsRollup(); err == nil { // a session may just have ended
			sum.resident += float64(memory.Pss) / (1 << 20)
		}
	}
	return sum
}
