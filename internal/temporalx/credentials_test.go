package temporalx

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withoutSettings hides the developer's own, and returns a folder for the test's.
func withoutSettings(t *testing.T) string {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "TEMPORAL_") {
			t.Setenv(name, "")
			require.NoError(t, os.Unsetenv(name))
		}
	}
	dir := t.TempDir()
	t.Setenv("TEMPORAL_CONFIG_FILE", filepath.Join(dir, "temporal.toml"))
	return dir
}

func TestTheAPIKeyFollowsItsFile(t *testing.T) {
	file, log := filepath.Join(withoutSettings(t), "key"), slog.New(slog.DiscardHandler)
	t.Setenv(apiKeyFileSetting, file)
	_, err := Options(log)
	require.ErrorContains(t, err, file)

	key := &rotating[string]{load: loadAPIKey, log: log}
	for _, step := range [][2]string{{"first\r\n", "first"}, {"", "first"}, {"two words", "first"}, {"second", "second"}} {
		require.NoError(t, os.WriteFile(file, []byte(step[0]), 0o600))
		assert.Equal(t, step[1], key.current())
	}
	options, err := Options(log)
	require.NoError(t, err)
	assert.NotNil(t, options.ConnectionOptions.TLS, "a key must not travel in the clear")

	t.Setenv("TEMPORAL_API_KEY", "other")
	_, err = Options(log)
	assert.ErrorContains(t, err, "not both")
}

func TestThePollerLimitComesFromTheSettingOrTheAddress(t *testing.T) {
	withoutSettings(t)
	for address, want := range map[string]int{
		"temporal:7233": 1200, "gpus.a1b2c.tmprl.cloud:7233": 20000, "US-East-1.aws.api.temporal.io:7233": 20000, "x.tmprl.cloud.example.com:7233": 1200,
	} {
		t.Setenv("TEMPORAL_ADDRESS", address)
		limit, err := PollerLimit()
		require.NoError(t, err)
		assert.Equal(t, want, limit, address)
	}
	t.Setenv(PollerLimitSetting, " 6000\n")
	limit, err := PollerLimit()
	require.NoError(t, err)
	assert.Equal(t, 6000, limit)
	for _, bad := range []string{"0", "-1", "many"} {
		t.Setenv(PollerLimitSetting, bad)
		_, err = PollerLimit()
		assert.ErrorContains(t, err, PollerLimitSetting)
	}
}
