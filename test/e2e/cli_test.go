package e2e

import (
	"context"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// cliJSON runs a command with -o json, whose standard output must be one JSON value.
func cliJSON[T any](s *scene, args ...string) (value T) {
	s.t.Helper()
	out := s.cliOK(append(args, "-o", "json")...)
	require.NoError(s.t, json.Unmarshal([]byte(out), &value), "%v printed:\n%s", args, out)
	return value
}

// awaitJSON repeats a command until its answer passes. A failure counts as "not yet", since a query can time out on a busy machine.
func awaitJSON[T any](s *scene, what string, holds func(T) bool, args ...string) (value T) {
	s.t.Helper()
	s.await(what, func() error {
		result := s.cli(append(args, "-o", "json")...)
		var answer T
		if json.Unmarshal([]byte(result.Stdout), &answer) == nil && holds(answer) {
			value = answer
			return nil
		}
		time.Sleep(200 * time.Millisecond) // each look is a process
		return unless(false, "it printed %s", result.Output())
	})
	return value
}

func (s *scene) startArgs(more ...string) []string {
	return append([]string{"start", s.node.Name, "--gpu", fakehost.GPU0, "--method", "flr"}, more...)
}

func (s *scene) startDetached(more ...string) *recovery {
	s.t.Helper()
	id := cliJSON[api.Status](s, s.startArgs(append(more, "--detach")...)...).WorkflowID
	require.NotEmpty(s.t, id)
	return &recovery{s, id}
}

// follow runs start in the background until it has printed the text.
func (s *scene) follow(until string) *testenv.Command {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, 2*testenv.Timeout)
	s.t.Cleanup(cancel)
	command, err := s.StartCommand(ctx, io.Discard, s.Binary, s.startArgs()...)
	require.NoError(s.t, err)
	s.await("start to print "+until, func() error {
		return unless(strings.Contains(command.Output(), until), "it has printed:\n%s", command.Output())
	})
	return command
}

func TestStartFollowsARecoveryInPlainLines(t *testing.T) {
	s := newScene(t, setup{})
	_, budget := s.protectedPod("db")
	command := s.follow("db-budget")

	s.relax(budget)

	result := command.Wait()
	assert.Zero(t, result.ExitCode, result.Output())
	assert.Regexp(t, `(?s)Draining.*never allows eviction.*Recovered`, result.Output())
	assert.NotRegexp(t, "[\x1b\r]", result.Output(), "terminal codes went to a pipe")
	assert.Len(t, s.host.Resets(), 1)
}

func TestStartPrintsItsResultAsJSON(t *testing.T) {
	s := newScene(t, setup{})

	status := cliJSON[api.Status](s, s.startArgs("--gpu", fakehost.GPU1, "--reason", "Xid 79", "--timeout", "90m")...)

	assert.Equal(t, api.PhaseRecovered, status.Phase)
	assert.Equal(t, s.host.GPUs(), status.GPUs)
	assert.Equal(t, "Xid 79", status.Reason)
	assert.Equal(t, "1h30m", status.DrainTimeout)
}

func TestStartExitsNonZeroUnlessTheGPURecovered(t *testing.T) {
	t.Parallel()
	t.Run("a timeout", func(t *testing.T) {
		s := newScene(t, setup{})
		s.protectedPod("db")

		result := s.cli(s.startArgs("--timeout", "8s")...)

		assert.NotZero(t, result.ExitCode)
		assert.Regexp(t, `8s.*db-budget`, result.Output())
	})
	t.Run("a quarantine", func(t *testing.T) {
		s := newScene(t, setup{policy: quickVerdicts})
		s.host.FailResets(api.MethodFLR)

		result := s.cli(s.startArgs()...)

		assert.NotZero(t, result.ExitCode)
		assert.Contains(t, result.Output(), "gpu-recovery release "+s.node.Name)
	})
	t.Run("a terminate", func(t *testing.T) {
		s := newScene(t, setup{})
		s.protectedPod("db")
		command := s.follow("db-budget")

		(&recovery{s, read(s, s.node).Annotations[api.AnnotationWorkflow]}).terminate()

		result := command.Wait()
		assert.Positive(t, result.ExitCode)
		assert.Regexp(t, `(?i)terminated`, result.Output())
	})
}

func TestInterruptingStartLeavesTheRecoveryRunning(t *testing.T) {
	s := newScene(t, setup{})
	pod, budget := s.protectedPod("db")
	command := s.follow("db-budget")

	require.NoError(t, command.Interrupt())

	assert.NotZero(t, command.Wait().ExitCode)
	r := &recovery{s, read(s, s.node).Annotations[api.AnnotationWorkflow]}
	r.assertWaits()
	s.relax(budget)
	r.assertRecovers(pod)
}

func TestStatusAndListShowARecoveryWhileItRunsAndAfter(t *testing.T) {
	s := newScene(t, setup{})
	pod, budget := s.protectedPod("db")
	assert.Empty(t, cliJSON[[]api.Status](s, "list"))
	r := s.startDetached()
	r.awaitBlocker(api.BlockerBudget, "db-budget")

	for _, name := range []string{s.node.Name, r.id} {
		status := cliJSON[api.Status](s, "status", name)
		assert.Equal(t, r.id, status.WorkflowID)
		assert.Equal(t, api.PhaseDraining, status.Phase)
		assert.Regexp(t, `(?s)Draining.*db-budget.*gpu-recovery force`, s.cliOK("status", name))
	}
	s.await("the list", func() error {
		list := cliJSON[[]api.Status](s, "list")
		return unless(len(list) == 1 && list[0].WorkflowID == r.id && list[0].Node == s.node.Name, "it is %+v", list)
	})
	assert.Regexp(t, s.node.Name+`.*Draining`, s.cliOK("list"))

	s.relax(budget)
	r.assertRecovers(pod)
	for _, name := range []string{s.node.Name, r.id} {
		assert.Equal(t, api.PhaseRecovered, cliJSON[api.Status](s, "status", name).Phase)
	}
}

func TestCancelAndForceTakeANodeOrAWorkflowID(t *testing.T) {
	t.Parallel()
	for by, name := range map[string]func(*recovery) string{
		"node":        func(r *recovery) string { return r.node.Name },
		"workflow ID": func(r *recovery) string { return r.id },
	} {
		t.Run(by, func(t *testing.T) {
			s := newScene(t, setup{})
			pod, _ := s.protectedPod("db", testenv.StopsAfter(testenv.Never))

			// This one was not started by the CLI, so its ID says nothing of the node.
			r := s.start()
			r.awaitBlocker(api.BlockerBudget, "db-budget")
			s.cliOK("cancel", name(r))
			r.ends(canceled)
			s.assertLeftAlone(pod)

			r = s.startDetached()
			r.awaitBlocker(api.BlockerBudget, "db-budget")
			assert.NotEmpty(t, cliJSON[map[string]any](s, "force", name(r)))
			r.awaitBlocker(api.BlockerPod, pod.Name, "terminating")
			assert.Empty(t, s.host.Resets())

			s.cliOK("force", "--now", name(r))
			r.ends(completed)
		})
	}
}

func TestPlanSaysWhatWouldHappenAndChangesNothing(t *testing.T) {
	s := newScene(t, setup{})
	protected, _ := s.protectedPod("db")
	free, exempt := s.pod("web"), s.pod("agent", testenv.Labeled(api.LabelExempt, "true"))
	device, _ := s.publishGPUs()
	s.claim("session", device)
	s.host.AddHolder(fakehost.Holder{Command: "ffmpeg", GPU: fakehost.GPU0})
	args := []string{"plan", s.node.Name, "--gpu", "3B:00.0"}

	plan := awaitJSON(s, "the worker to have seen all three blockers", func(plan api.Plan) bool { return len(plan.Blockers) == 3 }, args...)

	assert.Equal(t, []string{fakehost.GPU0}, plan.GPUs)
	assert.NotEmpty(t, plan.Methods)
	assert.ElementsMatch(t, []string{s.Name + "/db", s.Name + "/web"}, plan.Evict)
	require.Len(t, plan.Stay, 1)
	assert.Equal(t, s.Name+"/agent", plan.Stay[0].Pod)
	text := s.cliOK(args...)
	for _, word := range []string{"/web", "/agent", "db-budget", "/session", "ffmpeg"} {
		assert.Contains(t, text, word)
	}
	s.assertNothingBegan(protected, free, exempt)
}

func TestCommandsNameWhatIsWrong(t *testing.T) {
	s := newScene(t, setup{})
	node := s.node.Name

	for _, c := range []struct {
		args  []string
		named string
	}{
		{[]string{"start", node}, "gpu"},
		{[]string{"start", node, "--gpu", "banana"}, "banana"},
		{[]string{"start", node, "--gpu", "all", "--method", "hammer"}, "hammer"},
		{[]string{"start", node, "--gpu", "all", "--timeout", "soon"}, "soon"},
		{[]string{"start", "nowhere", "--gpu", "all"}, "nowhere"},
		{[]string{"plan", node, "--gpu", "0000:99:00.0"}, "0000:99:00.0"},
		{[]string{"status", "never-recovered"}, "never-recovered"},
		{[]string{"cancel", node}, node},
		{[]string{"force", node}, node},
		{[]string{"release", "nowhere"}, "nowhere"},
		{[]string{"list", "-o", "xml"}, "xml"},
		{[]string{"frobnicate"}, "frobnicate"},
	} {
		result := s.cli(c.args...)
		assert.Positive(t, result.ExitCode, "%v", c.args)
		assert.Contains(t, result.Output(), c.named, "%v", c.args)
	}

	s.assertNothingBegan()
}

func TestVersionAndCompletion(t *testing.T) {
	s := newScene(t, setup{noWorker: true, noAgent: true})

	assert.Contains(t, s.cliOK("version"), testenv.Version)
	assert.Equal(t, testenv.Version, cliJSON[map[string]any](s, "version")["version"])
	for _, shell := range []string{"bash", "zsh", "fish"} {
		assert.Contains(t, s.cliOK("completion", shell), "__complete", shell)
	}
	assert.Contains(t, s.cliOK("__complete", "start", "some-node", "--method", ""), "rebind")
}
