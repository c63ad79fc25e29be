package install

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func TestAnInvalidPolicyFailsHelmAndReplacesNothing(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	in.addNode("suspect", tainted("gpu-recovery/suspect"))
	const good, bad = "policy: {approval: {expiry: 5m}}", "policy: {approval: {expiry: -5m}}" // only the product can tell
	inForce := func() (string, error) {
		found, err := in.Cluster.Client.CoreV1().ConfigMaps(in.Name).Get(in.ctx, in.release+"-policy", metav1.GetOptions{})
		return found.Data["policy.yaml"], err
	}

	require.ErrorContains(t, in.tryInstall(bad, in.onSharedTemporal()), "pre-install")
	_, err := inForce()
	require.ErrorContains(t, err, "not found")

	in.install(good, in.onSharedTemporal())
	in.hookFailure = nil
	require.ErrorContains(t, in.tryInstall(bad, in.onSharedTemporal()), "pre-upgrade")
	assert.ErrorContains(t, in.hookFailure, "must be more than zero")
	assert.YAMLEq(t, "approval: {expiry: 5m}", must(inForce())(t))
}

func TestTheTemplatesRefuseOnlyWhatTheProductDoes(t *testing.T) {
	t.Parallel()
	for text, named := range map[string]string{
		"rulez: []":                            `unknown key "rulez"`,
		"rules: [{name: a, when: {xids: 79}}]": `policy.rules[0].when has the unknown key "xids"`,
		"rules: [{name: a}]":                   "lacks when",
		"rules: [{name: a, when: {xid: 79}, methods: [kick]}]": `"kick" is not one of`,
		"rules: [":      "not YAML",
		"# nothing yet": "",
		"---\r\n$schema: x\r\nrules:\r\n- {name: a, when: {kernel: OFF_BUS}, methods: 'FLR, sbr', action: Recover, drain: }\r\n": "",
		"rules: [&a {name: a, when: {nodeCondition: A, status: false}, gpus: all}, {<<: *a, name: b, when: {xid: 79}}]":          "",
	} {
		_, parseErr := policy.Parse([]byte(text))
		require.Equal(t, named != "", parseErr != nil, "%s: %v", text, parseErr)
		_, err := testenv.RenderChart(t.Context(), "a", "a", "--set=gateway.enabled=false", "--set-literal", "policy="+text)
		if named == "" {
			assert.NoError(t, err, text)
		} else {
			assert.ErrorContains(t, err, named)
		}
	}
	for _, example := range must(filepath.Glob(inRepository(t, "examples/*.yaml")))(t) {
		render(t, "--set=gateway.enabled=false", "--set-file", "policy="+example)
	}
}
