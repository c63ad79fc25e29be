package bench

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// idleAgent watches for two minutes, which hold two long polls and one of Go's forced collections.
func idleAgent(t *testing.T) []figure {
	const node = "gpu"
	lasts := shrunk(2 * time.Minute)
	l := newLab(t, testenv.ClusterOptions{})
	l.addNode(node)
	l.hosts[node] = l.fullHost()
	l.startWorker()
	agent := l.startAgent(node)
	l.product(node).begin()() // an agent that has worked is larger than a new one
	time.Sleep(settling)

	requests, before := l.temporalRequests(agent), l.usageOf(agent)
	time.Sleep(lasts)
	after := l.usageOf(agent)
	return []figure{
		under("private memory, after one recovery", after.private, 20, "MiB"),
		plain("resident, with the binary's own pages", after.resident, "MiB"),
		under(fmt.Sprintf("share of a core, over %s", lasts), 100*(after.cpuSeconds-before.cpuSeconds)/lasts.Seconds(), 0.1, "%"),
		plain("Temporal requests a minute", (l.temporalRequests(agent)-requests)/lasts.Minutes(), ""),
	}
}

// fullHost has eight GPUs and NVML, since the agent's periodic checks cost more with each.
func (l *lab) fullHost() *fakehost.Host {
	gpus := make([]fakehost.GPU, 8)
	for i := range gpus {
		gpus[i] = fakehost.GPU{Address: fmt.Sprintf("0000:%02x:00.0", 0x3b+0x10*i), Vendor: fakehost.NVIDIA}
	}
	host, err := fakehost.New(filepath.Join(l.Dir, "full"), fakehost.WithGPUs(gpus...), fakehost.WithNVML())
	require.NoError(l.t, err)
	l.t.Cleanup(func() { require.NoError(l.t, host.Close()) })
	return host
}

func bigCluster(t *testing.T) []figure {
	const podsEach = 30
	nodes, lasts := shrunk(1000), shrunk(time.Minute)
	l := newLab(t, testenv.ClusterOptions{})
	l.inParallel(nodes, func(i int) error { return l.addLifelikeNode(i, podsEach) })

	began := time.Now()
	worker := l.startWorker()
	ready := time.Since(began)
	time.Sleep(settling)
	idleSince, before := time.Now(), l.usageOf(worker)
	time.Sleep(lasts)
	after := l.usageOf(worker)
	return []figure{
		under(fmt.Sprintf("worker's peak resident, %d nodes and %d pods", nodes, nodes*podsEach), after.peak, 300, "MiB"),
		under(fmt.Sprintf("resident after %s idle", lasts), after.resident, 300, "MiB"),
		atMost("API requests meanwhile, but for watches", float64(l.requestsSince(l.User, idleSince)), 0),
		plain("share of a core meanwhile", 100*(after.cpuSeconds-before.cpuSeconds)/lasts.Seconds(), "%"),
		plain("start to ready", ready.Seconds(), "s"),
	}
}

// usage has its memory in MiB.
type usage struct{ resident, private, peak, cpuSeconds float64 }

func (l *lab) usageOf(daemon *testenv.Daemon) usage {
	const mib = 1 << 20
	process, err := procfs.NewProc(daemon.PID())
	require.NoError(l.t, err)
	status, err := process.NewStatus()
	require.NoError(l.t, err)
	stat, err := process.Stat()
	require.NoError(l.t, err)
	return usage{float64(status.VmRSS) / mib, float64(status.RssAnon) / mib, float64(status.VmHWM) / mib, stat.CPUTime()}
}
