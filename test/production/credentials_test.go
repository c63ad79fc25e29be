package production

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// mountCredentials copies today's certificates or API key to where the site's programs read them, as the kubelet does with a Secret.
func (s *scene) mountCredentials(prefix string) {
	s.t.Helper()
	for _, setting := range s.Temporal.Credentials(s.Name) {
		name, value, _ := strings.Cut(setting, "=")
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		file, content := filepath.Join(s.Dir, name), []byte(value+"\n")
		if name == "TEMPORAL_API_KEY" {
			s.Settings = append(s.Settings, name+"=", name+"_FILE="+file)
		} else {
			var err error
			content, err = os.ReadFile(value)
			require.NoError(s.t, err)
			s.Settings = append(s.Settings, name+"="+file)
		}
		require.NoError(s.t, os.WriteFile(file, content, 0o600))
	}
}

func TestCredentialsRotateUnderRunningProcesses(t *testing.T) {
	s := newScene(t)
	s.mountCredentials("TEMPORAL_")
	s.startDaemons()
	run := s.startHungReset()

	require.NoError(t, s.Temporal.RotateCredentials())
	require.NoError(t, s.Temporal.Server.Restart(s.ctx))
	s.awaitReadiness("certificate")
	s.mountCredentials("TEMPORAL_TLS_")
	s.awaitReadiness("PermissionDenied")
	s.mountCredentials("TEMPORAL_API_KEY")
	s.awaitReadiness("ok")

	s.host.FinishResets()
	require.NoError(t, s.outcome(run))
	assert.Len(t, s.host.Resets(), 1)
	assert.Empty(t, s.taints())
}

// Without this, the other tests could pass on a server that checks nothing.
func TestTheProductIsOnlyAWriterInItsNamespace(t *testing.T) {
	s := newScene(t)
	temporal, err := testenv.Tool(s.ctx, "temporal")
	require.NoError(t, err)
	run := func(args ...string) testenv.Result {
		result, err := s.Run(s.ctx, temporal, args...)
		require.NoError(t, err)
		return result
	}

	assert.Zero(t, run("workflow", "count").ExitCode)
	assert.Contains(t, run("workflow", "count", "--namespace", "default").Output(), "unauthorized")
	assert.Contains(t, run("operator", "namespace", "list").Output(), "unauthorized")
	assert.Contains(t, run("operator", "search-attribute", "create", "--name", "Mine", "--type", "Keyword").Output(), "unauthorized")
	s.Settings = []string{"TEMPORAL_TLS_CLIENT_CERT_PATH=", "TEMPORAL_TLS_CLIENT_KEY_PATH="}
	assert.NotZero(t, run("workflow", "count").ExitCode, "it asks for no certificate")
}
