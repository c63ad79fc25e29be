package e2e

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// readersCalls are among those that Temporal's default authorizer gives a reader.
var readersCalls = regexp.MustCompile(`^(GetSystemInfo|Describe(Namespace|TaskQueue|WorkflowExecution)|(List|Count)WorkflowExecutions|QueryWorkflow|GetWorkflowExecutionHistory)$`)

// relayForReaders returns an address of Temporal that refuses every other call.
func (s *scene) relayForReaders() string {
	s.t.Helper()
	listener, err := new(net.ListenConfig).Listen(s.ctx, "tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	near, far := testenv.RelayCredentials(listener.Addr().String(), s.Temporal.Address)
	target, err := grpc.NewClient(s.Temporal.Address, grpc.WithTransportCredentials(far))
	require.NoError(s.t, err)
	server := grpc.NewServer(grpc.Creds(near), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(stream)
		if !readersCalls.MatchString(path.Base(method)) {
			return grpcstatus.Error(codes.PermissionDenied, "Request unauthorized.")
		}
		var request, response emptypb.Empty // they keep what they do not know
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		headers, _ := metadata.FromIncomingContext(stream.Context())
		if err := target.Invoke(metadata.NewOutgoingContext(stream.Context(), headers), method, &request, &response); err != nil {
			return err
		}
		return stream.SendMsg(&response)
	}))
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	s.t.Cleanup(func() {
		server.Stop()
		_ = target.Close()
	})
	return listener.Addr().String()
}

func (s *scene) awaitListed(want []string, flags ...string) {
	s.t.Helper()
	s.await("list "+strings.Join(flags, " "), func() error {
		ids := []string{}
		for _, status := range cliJSON[[]api.Status](s, append([]string{"list"}, flags...)...) {
			ids = append(ids, status.WorkflowID)
		}
		return unless(assert.ObjectsAreEqual(want, ids), "it has %v", ids)
	})
}

// seedClosed leaves a closed workflow with a recovery's memo, on a queue that nobody polls.
func (s *scene) seedClosed(workflowType string, summary api.Status) {
	s.t.Helper()
	options := client.StartWorkflowOptions{ID: summary.WorkflowID, TaskQueue: "seed", Memo: map[string]any{contract.MemoSummary: summary}}
	_, err := s.Client.ExecuteWorkflow(s.ctx, options, workflowType)
	require.NoError(s.t, err)
	require.NoError(s.t, s.Client.TerminateWorkflow(s.ctx, options.ID, "", "seeded"))
}

func TestReadingCommandsNeedOnlyReadAccess(t *testing.T) {
	const secret = "T0/B0/s3cret"
	s := newScene(t, setup{policy: "pools: [{name: big, selector: size=big}]\nnotifications: [{url: 'http://127.0.0.1:1/" + secret + "', events: [quarantined]}]"})
	idle := s.addNode("idle")
	edit(s, idle, func(node *corev1.Node) { node.Labels["size"] = "big" })
	s.protectedPod("db")
	r := s.start()
	r.awaitBlocker(api.BlockerBudget, "db-budget")
	s.awaitOnPage(api.BlockerBudget)
	relay := "--address=" + s.relayForReaders()

	require.Contains(t, s.cli(relay, "plan", s.node.Name, "--gpu", "all").Stderr, "unauthorized")
	for want, args := range map[string][]string{
		"db-budget": {"status"}, "recovering": {"status", s.node.Name}, "in-service": {"status", idle.Name}, "Draining": {"status", r.id},
		"RolloutInProgress": {"pool", "status"}, "name: big": {"pool", "status", "BIG", "-o", "YAML"}, r.id: {"history", s.node.Name},
		"POOL": {"list", "-o", "wide", "-l", "size!=big"}, "recoveries": {"report", "-o", "json"}, "WORKFLOW": {"rollout", "list"},
		"1 node(s) in 1 step(s)": {"rollout", "start", "-l", "size=big", "--gpu", "all", "--dry-run"},
	} {
		assert.Contains(t, s.cliOK(append(args, relay)...), want, args)
	}
	s.awaitCompletion(regexp.QuoteMeta(idle.Name)+"\n", s.Binary, "__complete", "inspect", relay, "")
	s.awaitCompletion("big\ndefault\n", s.Binary, "__complete", "list", relay, "--pool", "")
	assert.Contains(t, s.cli(relay, "pool", "status", "bog").Stderr, "the pools are big, default")
	assert.Contains(t, s.cli(relay, "list", "--pool", "bog").Stderr, "the pools are big, default")

	checked := s.cli(relay, "policy", "check", s.file("pools.yaml", "pools: [{name: huge, selector: size=huge}]\nrules: []"))
	assert.Equal(t, 1, checked.ExitCode)
	assert.Contains(t, checked.Stdout, "size=huge of pool huge matches no node")
	assert.NotContains(t, checked.Stdout, "no agent was asked")
	rule := s.file("rule.yaml", "rules: [{name: hot, when: {nodeCondition: GPUHot}, gpus: [all], methods: [reboot]}]")
	assert.Contains(t, s.cliOK(relay, "policy", "check", rule), "no agent was asked")

	var fleet api.Fleet
	var pools []api.PoolStatus
	for workflow, answer := range map[string]any{api.StatusWorkflow: &fleet, api.PoolStatusWorkflow: &pools} {
		run, err := s.Client.ExecuteWorkflow(s.ctx, client.StartWorkflowOptions{TaskQueue: api.TaskQueue}, workflow)
		require.NoError(t, err)
		require.NoError(t, run.Get(s.ctx, answer))
	}
	assert.Equal(t, cliJSON[api.Fleet](s, relay, "status"), fleet, "the released workflow says the same")
	assert.Equal(t, cliJSON[[]api.PoolStatus](s, relay, "pool", "status"), pools)

	inForce := s.cliOK(relay, "policy", "show")
	assert.Contains(t, inForce, policy.RedactedURL)
	assert.NotContains(t, inForce+s.cliOK(relay, "policy", "show", "-o", "json"), secret)
	s.cliOK("policy", "validate", s.file("shown.yaml", inForce))
	s.file("policy.yaml", "notifications: http://127.0.0.1:1/"+secret)
	s.await("the bad edit to be noticed", func() error {
		shown := s.cli(relay, "policy", "show")
		assert.Equal(t, inForce, shown.Stdout)
		assert.NotContains(t, shown.Stderr, secret)
		return unless(strings.Contains(shown.Stderr, "last good policy"), "it says %q", shown.Stderr)
	})

	before, err := s.Client.DescribeWorkflow(s.ctx, contract.DeskID, "")
	require.NoError(t, err)
	_, err = s.Client.WorkflowService().DeleteWorkflowExecution(s.ctx, &workflowservice.DeleteWorkflowExecutionRequest{
		Namespace: s.Name, WorkflowExecution: &commonpb.WorkflowExecution{WorkflowId: contract.DeskID},
	})
	require.NoError(t, err)
	s.await("the desk to run again", func() error {
		assert.Contains(t, s.cliOK(relay, "status"), "1 recovering")
		now, err := s.Client.DescribeWorkflow(s.ctx, contract.DeskID, "")
		return unless(err == nil && now.WorkflowExecution.RunID != before.WorkflowExecution.RunID, "it has not (%v)", err)
	})

	plugin := filepath.Join(s.Dir, "kubectl_complete-gpu_recovery")
	require.NoError(t, os.Symlink(s.Binary, plugin))
	s.awaitCompletion("^big\n:4\n$", plugin, "pool", "status", "b")
}

// awaitCompletion presses tab until the offer matches, since a completion gives a busy worker only two seconds.
func (s *scene) awaitCompletion(pattern, program string, args ...string) {
	s.t.Helper()
	s.await("a completion like "+pattern, func() error {
		offered, err := s.Run(s.ctx, program, args...)
		require.NoError(s.t, err)
		return unless(regexp.MustCompile(pattern).MatchString(offered.Stdout), "it is %q", offered.Output())
	})
}

// withAndWithoutSearchAttributes runs a test on a Temporal with the search attributes, and on one that has no room for them.
func withAndWithoutSearchAttributes(t *testing.T, policy string, test func(*testing.T, *scene)) {
	t.Helper()
	t.Parallel()
	for name, taken := range map[string]int{"searchable": 0, "not searchable": 10} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{noWorker: true})
			for i := range taken {
				_, err := s.Client.OperatorService().AddSearchAttributes(s.ctx, &operatorservice.AddSearchAttributesRequest{
					Namespace: s.Name, SearchAttributes: map[string]enums.IndexedValueType{"Taken" + strconv.Itoa(i): enums.INDEXED_VALUE_TYPE_KEYWORD},
				})
				require.NoError(t, err)
			}
			s.startWorker(policy)
			test(t, s)
		})
	}
}

func TestListFiltersBeforeItsLimitAndWatches(t *testing.T) {
	withAndWithoutSearchAttributes(t, "pools: [{name: big, selector: size=big}]", func(t *testing.T, s *scene) {
		edit(s, s.node, func(node *corev1.Node) { node.Labels["size"] = "big" })
		s.await("the worker to see the label", func() error { return unless(s.nodeReport().Pool == "big", "it has not") })
		s.seedClosed(api.RecoveryWorkflow, api.Status{WorkflowID: "old", Node: s.node.Name, Pool: "big"})
		s.seedClosed(api.RecoveryWorkflow, api.Status{WorkflowID: "elsewhere", Node: "gone", Pool: "retired"})
		s.seedClosed(api.ShadowWorkflow, api.Status{WorkflowID: "shadow", Node: s.node.Name, Pool: "default"})

		s.awaitListed([]string{"shadow", "elsewhere", "old"}, "--since", "1D")
		s.awaitListed([]string{"old"}, "--pool", "Big", "--limit", "1")
		s.awaitListed([]string{"elsewhere"}, "--pool", "retired")
		s.awaitListed([]string{"shadow", "old"}, "-l", "size in (big)", "--limit", "2")
		s.awaitListed([]string{}, "-l", "size=small")
		assert.NotNil(t, cliJSON[api.Status](s, "status", "shadow").Shadow)
		assert.Len(t, cliJSON[[]api.Status](s, "history", s.node.Name), 2)
		assert.Equal(t, "old", s.nodeReport().WorkflowID, "a shadow run is not the node's recovery")

		ctx, cancel := context.WithTimeout(s.ctx, testenv.Timeout)
		defer cancel()
		watch, err := s.StartCommand(ctx, io.Discard, s.Binary, "list", "--running", "-w", "--pool", "big")
		require.NoError(t, err)
		awaitRow := func(word string) {
			s.await("the watch to show "+word, func() error { return unless(strings.Contains(watch.Output(), word), "it has %s", watch.Output()) })
		}
		awaitRow("WORKFLOW")
		s.cliOK("pool", "pause", "big")
		r := s.start()
		awaitRow("Queued")
		s.awaitListed([]string{r.id}, "--since", "1ms")
		s.awaitListed([]string{"shadow"}, "--pool", "default", "--limit", "1")
		r.signal(api.SignalCancel, nil)
		awaitRow("Canceled")
		require.NoError(t, watch.Interrupt())
		watched := watch.Wait()
		assert.Zero(t, watched.ExitCode)
		assert.Equal(t, 1, strings.Count(watched.Stdout, "Canceled"), watched.Stdout)
		assert.NotContains(t, watched.Stdout, "old ")
	})
}

func TestCommandsSayThatAKilledWorkerIsGone(t *testing.T) {
	withAndWithoutSearchAttributes(t, "", func(t *testing.T, s *scene) {
		assert.NotContains(t, s.cli("status", "nowhere").Stderr, "gpu-recovery list", "that list is empty")
		s.protectedPod("db")
		r := s.start()
		r.awaitBlocker(api.BlockerBudget, "db-budget")
		s.awaitOnPage(api.BlockerBudget)
		s.cliOK("policy", "validate", s.file("shown.yaml", s.cliOK("policy", "show")))
		s.worker.Kill()

		ctx, cancel := context.WithTimeout(s.ctx, testenv.Timeout)
		defer cancel()
		commands := map[string]*testenv.Command{}
		for _, line := range []string{"list", "list -o json", "status", "status -o json", "status " + s.node.Name, "status " + r.id, "pool status"} {
			var err error
			commands[line], err = s.StartCommand(ctx, io.Discard, s.Binary, strings.Fields(line)...)
			require.NoError(t, err)
		}
		for line, command := range commands {
			result := command.Wait()
			assert.Contains(t, result.Output(), "no worker answers", line)
			assert.NotRegexp(t, "Queued|gpu-recovery force", result.Output(), line)
			assert.Equal(t, line != "pool status", strings.Contains(result.Stdout, "Draining"), "%s printed:\n%s", line, result.Output())
			assert.Equal(t, line == "status" || line == "status -o json" || line == "pool status", result.ExitCode != 0, line)
		}
		var listed []api.Status
		require.NoError(t, json.Unmarshal([]byte(commands["list -o json"].Wait().Stdout), &listed))
		require.Len(t, listed, 1)
		assert.True(t, listed[0].NoWorker)
		var fleet api.Fleet
		require.NoError(t, json.Unmarshal([]byte(commands["status -o json"].Wait().Stdout), &fleet))
		assert.True(t, fleet.NoWorker)
	})
}
