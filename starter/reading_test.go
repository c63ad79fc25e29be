package starter

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/converter"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

func runOffline(t *testing.T, argv ...string) (string, error) {
	t.Helper()
	var out bytes.Buffer
	root := Command("v1")
	root.SetOut(&out)
	root.SetArgs(argv[1:])
	AsPlugin(root, argv)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func payloadsOf(t *testing.T, values map[string]any) map[string]*commonpb.Payload {
	t.Helper()
	payloads := map[string]*commonpb.Payload{}
	for key, value := range values {
		var err error
		payloads[key], err = converter.GetDefaultDataConverter().ToPayload(value)
		require.NoError(t, err)
	}
	return payloads
}

func TestARecoveryThatDoesNotAnswerShowsItsLastKnownPhase(t *testing.T) {
	blocked := contract.Wait{Phase: api.PhaseDraining, Blockers: []api.Blocker{{Kind: api.BlockerBudget, Hint: "gpu-recovery force n"}}}
	open := func(indexed map[string]any, wait contract.Wait) execution {
		return execution{&workflowpb.WorkflowExecutionInfo{
			Memo:             &commonpb.Memo{Fields: payloadsOf(t, map[string]any{contract.MemoSummary: api.Status{Phase: api.PhaseQueued}, contract.MemoWait: wait})},
			SearchAttributes: &commonpb.SearchAttributes{IndexedFields: payloadsOf(t, indexed)},
		}}
	}
	resetting := []*workflowpb.PendingActivityInfo{{ActivityType: &commonpb.ActivityType{Name: "Reset"}}}

	assert.Equal(t, api.PhaseVerifying, open(map[string]any{api.SearchPhase: "Verifying"}, blocked).unanswered(resetting, errNoWorker).Phase)
	assert.Equal(t, api.PhaseResetting, open(nil, blocked).unanswered(resetting, errNoWorker).Phase)
	assert.Equal(t, api.PhaseUnknown, open(nil, contract.Wait{Phase: api.PhaseQueued}).unanswered(nil, errNoWorker).Phase, "that wait is over")

	status := open(nil, blocked).unanswered(nil, errNoWorker)
	assert.Equal(t, api.PhaseDraining, status.Phase)
	require.Len(t, status.Blockers, 2)
	assert.Equal(t, api.BlockerWorker, status.Blockers[0].Kind)
	assert.Empty(t, status.Blockers[1].Hint)

	stuck := open(nil, blocked).unanswered(nil, errors.New("its task fails"))
	assert.False(t, stuck.NoWorker)
	assert.Contains(t, stuck.Message, "its task fails")
}

func TestBadFlagsOfListAreRefusedBeforeConnecting(t *testing.T) {
	for want, flags := range map[string][]string{
		"not a time to look back": {"--since", "yesterday"}, "not a label selector": {"-l", "a in b"}, "not a pool's name": {"--pool", "a' OR 1"},
		"want 0 or more": {"--limit", "-1"}, "want text, wide, json or yaml": {"-o", "csv"}, "want HOST:PORT": {"--address", " "},
	} {
		_, err := runOffline(t, append([]string{"gpu-recovery", "list"}, flags...)...)
		assert.ErrorContains(t, err, want)
	}
}

func TestYAMLIsADocumentForEachJSONValue(t *testing.T) {
	out, err := runOffline(t, "gpu-recovery", "version", "-o", "Yaml")
	require.NoError(t, err)
	assert.Contains(t, out, "\nversion: v1\n")

	var stream bytes.Buffer
	w := &yamlWriter{out: &stream}
	for _, value := range []string{`{"node": "no"}`, `{"pods": 12345678}`} {
		_, err := w.Write([]byte(value))
		require.NoError(t, err)
	}
	assert.Equal(t, "node: \"no\"\n---\npods: 12345678\n", stream.String())
}

func TestTheAddressComesFromTheFlagThenTheVariableThenTheProfile(t *testing.T) {
	config := filepath.Join(t.TempDir(), "temporal.toml")
	require.NoError(t, os.WriteFile(config, []byte("[profile.prod]\naddress = \"profile:1\"\nnamespace = \"gpus\"\n"), 0o600))
	t.Setenv("TEMPORAL_CONFIG_FILE", config)
	for _, name := range []string{"TEMPORAL_ADDRESS", "TEMPORAL_NAMESPACE", "TEMPORAL_PROFILE"} {
		t.Setenv(name, "")
		require.NoError(t, os.Unsetenv(name))
	}
	target := func(flags ...string) string {
		_, err := runOffline(t, append([]string{"gpu-recovery", "version"}, flags...)...)
		require.NoError(t, err)
		options, err := temporalx.Options(slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		return options.HostPort + "/" + options.Namespace
	}

	assert.Equal(t, "profile:1/gpus", target("--profile", "prod"))
	t.Setenv("TEMPORAL_ADDRESS", "variable:1")
	assert.Equal(t, "variable:1/gpus", target("--profile", "prod"))
	assert.Equal(t, "flag:1/gpus", target("--address", "flag:1", "--profile", "prod"))
	_, err := runOffline(t, "gpu-recovery", "version", "--profile", "prid")
	assert.ErrorContains(t, err, "no such profile in "+config+", which has prod")
}

func TestHelpAndCompletionFitTheKubectlPlugin(t *testing.T) {
	help, err := runOffline(t, "/bin/kubectl-gpu_recovery", "start", "--help")
	require.NoError(t, err)
	assert.Contains(t, help, "kubectl gpu-recovery start NODE")
	assert.Contains(t, help, "kubectl gpu-recovery start gpu-7")

	offered, err := runOffline(t, "/bin/kubectl_complete-gpu_recovery", "list", "-o", "")
	require.NoError(t, err)
	assert.Equal(t, "text\nwide\njson\nyaml\n:4\n", offered)
}

func TestAWatchPrintsARecoveryOnlyWhenItChanges(t *testing.T) {
	var out bytes.Buffer
	cmd := &cobra.Command{}
	cmd.Flags().String("output", "text", "")
	cmd.SetOut(&out)
	w := watcher{cmd: cmd, shown: map[string]string{}}
	earlier := api.Status{WorkflowID: "a-long-workflow-id", Phase: api.PhaseFailed, StartedAt: time.Now().Add(-time.Hour), EndedAt: time.Now()}
	for _, phase := range []api.Phase{api.PhaseDraining, api.PhaseDraining, api.PhaseResetting} {
		require.NoError(t, w.print([]api.Status{earlier, {WorkflowID: earlier.WorkflowID, Phase: phase, StartedAt: time.Now()}}))
	}

	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	require.Len(t, lines, 3)
	assert.Equal(t, strings.Index(lines[0], "PHASE"), strings.Index(lines[2], "Resetting"))
}

func TestReleaseIsSuggestedOnlyForAQuarantinedNode(t *testing.T) {
	for _, message := range []string{"Quarantined: it hung. After the repair: gpu-recovery release n", "An earlier quarantine still stands; to lift it: gpu-recovery release n"} {
		latest := api.Status{WorkflowID: "w", Phase: api.PhaseFailed, Message: message}
		for _, state := range []api.NodeState{api.StateInService, api.StateUnknown} {
			assert.NotContains(t, nodeText(api.NodeStatus{Node: "n", State: state}, api.Action{}, latest, time.Now()), "gpu-recovery release")
		}
		assert.Contains(t, nodeText(api.NodeStatus{Node: "n", State: api.StateQuarantined}, api.Action{}, latest, time.Now()), message)
	}
}
