package starter

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

func TestBadOrdersAreRefusedBeforeConnecting(t *testing.T) {
	t.Setenv("TEMPORAL_ADDRESS", "unix://"+t.TempDir()+"/none")
	run := func(args ...string) error {
		cmd := Command("test")
		cmd.SetArgs(args)
		cmd.SetOut(io.Discard)
		return cmd.Execute()
	}
	for _, command := range []string{
		"cancel n", "cancel --all", "force n", "approve n", "quarantine n", "release n", "pool pause p", "pool resume --all",
		"rollout pause", "rollout resume", "rollout approve", "rollout cancel",
	} {
		assert.EqualError(t, run(append(strings.Fields(command), "--reason", strings.Repeat("x", 513))...), "--reason: it is 513 bytes; the limit is 512", command)
	}
	for _, command := range []string{"cancel", "pool pause", "pool resume"} {
		assert.ErrorContains(t, run(strings.Fields(command+" --all a")...), "--all takes no name", command)
		assert.ErrorContains(t, run(strings.Fields(command)...), "or give --all", command)
	}
}

func TestAnIntentIsOneLineAndNamesTheSudoCaller(t *testing.T) {
	intent, err := checkedIntent(userName("root", "ann"), " ticket\r\n47\x1b11 ")

	require.NoError(t, err)
	assert.Equal(t, api.Intent{User: "ann (as root)", Reason: "ticket 47 11"}, intent)
	assert.Equal(t, "root", userName("root", "root"))
	_, err = checkedIntent(strings.Repeat("a", 129), "")
	assert.ErrorContains(t, err, "the limit is 128")
}

func TestAForcesJSONHasOnlyTheKeysThatEveryReleaseTakes(t *testing.T) {
	sent, err := withIntentBeside(api.Force{Now: true}, api.Intent{User: "ann"})

	require.NoError(t, err)
	assert.JSONEq(t, `{"now":true}`, string(sent.Payload().GetData()))
	var intent api.Intent
	require.NoError(t, json.Unmarshal(sent.Payload().GetMetadata()[contract.KeyIntent], &intent))
	assert.Equal(t, "ann", intent.User)
}
