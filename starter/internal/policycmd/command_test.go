package policycmd

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func run(stdin string, args ...string) (stdout, stderr string, err error) {
	root := &cobra.Command{Use: "gpu-recovery", SilenceUsage: true, SilenceErrors: true}
	root.PersistentFlags().StringP("output", "o", "text", "")
	root.AddCommand(Command())
	var out, errOut strings.Builder
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(&errOut)
	root.SetArgs(append([]string{"policy"}, args...))
	err = root.Execute()
	return out.String(), errOut.String(), err
}

func TestValidateSummarisesAGoodFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	_, _, err := run("", "validate", path)
	assert.ErrorIs(t, err, os.ErrNotExist)

	require.NoError(t, os.WriteFile(path, []byte("rules: [{name: hang, when: {xid: 119}}]"), 0o600))
	stdout, _, err := run("", "validate", path)
	require.NoError(t, err)
	assert.Equal(t, path+" is valid.\nPools: default\nRules: hang\n", stdout)
}

func TestValidateListsEveryProblem(t *testing.T) {
	const file = "approval: {expiry: -5m}\nrule: []"
	stdout, _, err := run(file, "validate", "-")
	assert.Empty(t, stdout)
	assert.ErrorContains(t, err, "standard input is not a valid policy:\nline 1: approval.expiry: \"-5m\" must be more than zero\nline 2: unknown key")

	stdout, _, err = run("approval: {expiry: -5m}", "validate", "-", "-o", "json")
	assert.Error(t, err)
	assert.JSONEq(t, `{"valid": false, "problems": [{"line": 1, "path": "approval.expiry", "cause": "\"-5m\" must be more than zero"}]}`, stdout)
}

func TestValidateShowsThePolicyAsReadWithoutSecrets(t *testing.T) {
	stdout, _, err := run("approval: {methods: Reboot}\nnotifications: [{url: 'https://me:pw@example.com/token'}]", "validate", "-", "-o", "json")
	require.NoError(t, err)
	assert.JSONEq(t, `{"valid": true, "policy": {"approval": {"methods": ["reboot"]}, "notifications": [{"url": "https://example.com/(hidden)"}]}}`, stdout)
}

func TestImportWritesAPolicyThatValidates(t *testing.T) {
	const entries = "- {nodeCondition: AMDGPUHwsHang, validationTestsProfile: {framework: RVS}}"
	stdout, stderr, err := run(entries, "import", "-")
	require.NoError(t, err)
	assert.Equal(t, "rules:\n  - name: amdgpuhwshang\n    when:\n      nodeCondition: AMDGPUHwsHang\n    gpus: [all]\n    methods: [reboot]\n", stdout)
	assert.Contains(t, stderr, "Not carried over: validationTestsProfile (AMDGPUHwsHang): ")
	_, _, err = run(stdout, "validate", "-")
	assert.NoError(t, err)

	stdout, _, err = run(entries, "import", "-", "-o", "json")
	require.NoError(t, err)
	var result conversion
	require.NoError(t, json.Unmarshal([]byte(stdout), &result))
	assert.Len(t, result.Policy.Rules, 1)
	assert.Len(t, result.NotCarriedOver, 1)
}

func TestSchemaIsAJSONSchema(t *testing.T) {
	stdout, _, err := run("", "schema")
	require.NoError(t, err)
	var schema struct{ Properties map[string]any }
	require.NoError(t, json.Unmarshal([]byte(stdout), &schema))
	assert.Contains(t, schema.Properties, "rules")
}

func TestAMistypedSubcommandFails(t *testing.T) {
	_, _, err := run("", "valdiate", "policy.yaml")
	assert.ErrorContains(t, err, `unknown command "valdiate"`)
}
