package policy

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const amdEntries = `- nodeCondition: AMDGPUHwsHang
  workflowTemplate: default-template
  validationTestsProfile: {framework: RVS, recipe: short}
  physicalActionNeeded: false
  recoveryPolicy: {maxAllowedRunsPerWindow: 2, windowSize: 15m}
- nodeCondition: AMDGPUXgmi
  workflowTemplate: our-own
  validationTestsProfile: {framework: AGFHC, recipe: long}
  physicalActionNeeded: "true"
  notifyRemediationMessage: Reseat the tray.
  notifyTestFailureMessage: Call the vendor.
- nodeCondition: example.com/Slow
  skipRebootStep: true
  recoveryPolicy: {maxAllowedRunsPerWindow: 0, windowSize: ""}
  threshold: 2
`

func configMap(entries string) string {
	return "apiVersion: v1\nkind: ConfigMap\ndata:\n  workflow: |\n    " + strings.ReplaceAll(entries, "\n", "\n    ")
}

func TestImportAMD(t *testing.T) {
	want := mustParse(t, `
rules:
  - {name: amdgpuhwshang, when: {nodeCondition: AMDGPUHwsHang}, gpus: all, methods: reboot, limit: {runs: 2, per: 15m}}
  - {name: amdgpuxgmi, when: {nodeCondition: AMDGPUXgmi}, gpus: all, action: quarantine, message: Reseat the tray.}
  - {name: example-com-slow, when: {nodeCondition: example.com/Slow}, gpus: all, methods: vendor}
`)
	asJSON, err := json.Marshal(map[string]any{"kind": "ConfigMap", "data": map[string]string{"workflow": amdEntries}})
	require.NoError(t, err)
	for _, file := range []string{amdEntries, configMap(amdEntries), string(asJSON)} {
		got, omissions, err := ImportAMD([]byte(file))
		require.NoError(t, err)
		assert.Equal(t, want, got)

		omitted := map[string][]string{}
		for _, o := range omissions {
			omitted[o.Key] = o.Conditions
		}
		assert.Equal(t, map[string][]string{
			"validationTestsProfile":   {"AMDGPUHwsHang", "AMDGPUXgmi"},
			"workflowTemplate":         {"AMDGPUXgmi"},
			"physicalActionNeeded":     {"AMDGPUXgmi"},
			"notifyTestFailureMessage": {"AMDGPUXgmi"},
			"skipRebootStep":           {"example.com/Slow"},
			"threshold":                {"example.com/Slow"},
		}, omitted)
	}
}

func TestImportAMDSaysWhenItCutsAMessage(t *testing.T) {
	p, omissions, err := ImportAMD([]byte("- {nodeCondition: A, notifyRemediationMessage: " + strings.Repeat("x", 3000) + "}"))
	require.NoError(t, err)
	assert.Len(t, p.Rules[0].Message, maxMessageBytes)
	require.Len(t, omissions, 1)
	assert.Equal(t, "notifyRemediationMessage (A): cut to 2048 bytes", omissions[0].String())
}

func TestImportAMDRefusesABadFile(t *testing.T) {
	for file, want := range map[string]string{
		"":                                       "no remediation entry",
		"kind: ConfigMap\ndata: {other: x}":      "want a ConfigMap with data.workflow",
		"- workflowTemplate: a":                  "[0]: nodeCondition is required",
		"- nodeCondition: A\n- nodeCondition: A": `line 2: [1]: the nodeCondition "A" is given twice`,

		configMap("- nodeCondition: A\n  recoveryPolicy: {windowSize: -5m}"): `line 6: data.workflow[0].recoveryPolicy.windowSize: "-5m"`,
	} {
		_, _, err := ImportAMD([]byte(file))
		assert.ErrorContains(t, err, want, file)
	}
}
