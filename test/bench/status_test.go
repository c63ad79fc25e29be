package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// measureStatus adds the nodes and a worker. A fifth are quarantined, and a fifth have a recovery that a pause holds.
func (l *lab) measureStatus() []figure {
	nodes := shrunk(1000)
	name := func(i int) string { return fmt.Sprint("status-", i) }
	l.inParallel(nodes, func(i int) error {
		node := lifelikeNode(name(i), l.NodeLabels())
		if i%5 == 0 {
			marks.AddQuarantine(node, contract.Quarantine{Reason: fmt.Sprint("check ", i, " failed"), Since: time.Now()})
		}
		_, err := testenv.Create(l.ctx, l.Cluster, node)
		return err
	})
	worker := l.startWorker()
	for i := 1; i < nodes; i += 5 { // a queued recovery fails without an agent
		host, err := fakehost.New(filepath.Join(l.Dir, name(i)))
		require.NoError(l.t, err)
		l.t.Cleanup(func() { assert.NoError(l.t, host.Close()) })
		l.hosts[name(i)] = host
		l.serveInProcess(name(i))
	}
	l.askCLI("pool", "pause", "default")
	troubled := (nodes+4)/5 + nodes/5
	l.inParallel(nodes/5, func(i int) error {
		_, err := l.startRecovery(name(5*i + 1))
		return err
	})
	require.NoError(l.t, testenv.Await(l.ctx, "the queue to fill", func(ctx context.Context) error {
		state, err := temporalx.PoolState(ctx, l.Client, "default")
		if err == nil && len(state.Queue) < nodes/5 {
			err = fmt.Errorf("it has %d", len(state.Queue))
		}
		return err
	}))
	time.Sleep(10 * settling) // each asks its agent once it has been told to wait
	var fleet api.Fleet
	require.NoError(l.t, json.Unmarshal([]byte(l.askCLI("status", "-o", "json").Stdout), &fleet))

	// The worker has other business with so many nodes, so the run with the fewest requests is the closest to the command's own.
	var seconds, temporal, kubernetes []float64
	var page string
	for range 15 {
		time.Sleep(time.Second)
		before, began := l.temporalRequests(worker), time.Now()
		page = l.askCLI("status").Stdout
		seconds = append(seconds, time.Since(began).Seconds())
		temporal = append(temporal, l.temporalRequests(worker)-before)
		kubernetes = append(kubernetes, float64(l.requestsSince(l.User, began)))
	}
	began := time.Now()
	require.Contains(l.t, l.askCLI("status", name(0)).Stdout, "quarantined")
	return []figure{
		plain(fmt.Sprintf("status, %d nodes of which %d in trouble", nodes, troubled), median(seconds), "s"),
		plain("nodes that it lists", float64(len(fleet.Nodes)), "").judged("all", len(fleet.Nodes) == troubled),
		atMost("lines of its page", float64(strings.Count(page, "\n")), 30),
		under("the worker's requests to Temporal meanwhile", slices.Min(temporal), 50, ""),
		atMost("and to the API server", slices.Min(kubernetes), 0),
		plain("status NODE", time.Since(began).Seconds(), "s"),
	}
}

func (l *lab) askCLI(args ...string) testenv.Result {
	result, err := l.Run(l.ctx, l.Binary, args...)
	require.NoError(l.t, err)
	require.Zero(l.t, result.ExitCode, result.Output())
	return result
}
