// Package production tests what only a production Temporal has: a database of its own, certificates and roles.
package production

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// serverDefaults undo what the test environment changes for speed.
var serverDefaults = []string{
	"frontend.namespaceRPS.visibility=10", "matching.numTaskqueueReadPartitions=4", "matching.numTaskqueueWritePartitions=4",
}

// scene is one node on servers of its own.
type scene struct {
	*testenv.Site
	t    *testing.T
	ctx  context.Context
	node *corev1.Node
	host *fakehost.Host

	worker, agent *testenv.Daemon
}

func newScene(t *testing.T) *scene {
	t.Helper()
	if !testenv.OnProduction() {
		t.Skip("run make test-production")
	}
	t.Parallel()
	s, dir := &scene{t: t, ctx: t.Context()}, testenv.LogDir(t)
	servers, err := testenv.Start(s.ctx, dir, testenv.Options{Temporal: testenv.TemporalOptions{Persistent: true, DynamicConfig: serverDefaults}})
	require.NoError(t, err)
	t.Cleanup(servers.Close)
	s.Site, err = servers.NewSite(s.ctx, filepath.Join(dir, "site"), "gpus")
	require.NoError(t, err)
	t.Cleanup(s.Close)
	s.node, err = s.AddNode(s.ctx, "gpu", nil)
	require.NoError(t, err)
	s.host, err = fakehost.New(filepath.Join(s.Dir, "host"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.host.Close()) })
	return s
}

func (s *scene) startDaemons() {
	s.t.Helper()
	var err error
	s.worker, err = s.StartWorker(s.ctx)
	require.NoError(s.t, err)
	s.agent, err = s.StartAgent(s.ctx, s.node.Name, s.host.Root())
	require.NoError(s.t, err)
}

func (s *scene) await(what string, check func(context.Context) error) {
	s.t.Helper()
	require.NoError(s.t, testenv.Await(s.ctx, what, check))
}

// awaitReadiness waits until /readyz of both daemons says something: "ok", or a part of a cause.
func (s *scene) awaitReadiness(says string) {
	s.t.Helper()
	for _, daemon := range []*testenv.Daemon{s.worker, s.agent} {
		s.await(daemon.Name+" to say "+says, func(ctx context.Context) error {
			if page, err := testenv.Get(ctx, daemon.URL+"/readyz"); !strings.Contains(page, says) || (err == nil) != (says == "ok") {
				return fmt.Errorf("it says %q", page)
			}
			return nil
		})
	}
}

// startHungReset returns a recovery in the middle of its reset.
func (s *scene) startHungReset() client.WorkflowRun {
	s.t.Helper()
	s.host.HangResets()
	request := api.Request{Node: s.node.Name, GPUs: []string{fakehost.GPU0}, Method: api.MethodFLR}
	run, err := s.Client.ExecuteWorkflow(s.ctx, client.StartWorkflowOptions{TaskQueue: api.TaskQueue}, api.RecoveryWorkflow, request)
	require.NoError(s.t, err)
	require.Eventually(s.t, s.host.ResetPending, testenv.Timeout, testenv.Timeout/1000)
	return run
}

func (s *scene) outcome(run client.WorkflowRun) error {
	ctx, cancel := context.WithTimeout(s.ctx, 2*testenv.Timeout)
	defer cancel()
	return run.Get(ctx, nil)
}

func (s *scene) taints() (keys []string) {
	s.t.Helper()
	node, err := testenv.Read(s.ctx, s.Cluster, s.node)
	require.NoError(s.t, err)
	for _, taint := range node.Spec.Taints {
		keys = append(keys, taint.Key)
	}
	return keys
}
