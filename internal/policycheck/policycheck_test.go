package policycheck

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

func parsed(t *testing.T, file string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(file))
	require.NoError(t, err)
	return p
}

func node(name, pool string, conditions ...corev1.NodeConditionType) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: "uid", Labels: map[string]string{"pool": pool}}}
	for _, condition := range conditions {
		n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: condition, Status: corev1.ConditionTrue, Message: "on " + name})
	}
	return n
}

func found(t *testing.T, file, check string, fleet Fleet) (lines []string) {
	t.Helper()
	if fleet.Now = time.Now(); fleet.InForce == nil {
		fleet.InForce = &policy.Policy{}
	}
	for _, f := range Check(parsed(t, file), fleet).Findings {
		if f.Check == check {
			lines = append(lines, fmt.Sprint(f.Level, " ", f.Nodes, " ", f.Detail))
		}
	}
	return lines
}

func TestSelectorsThatMatchNothing(t *testing.T) {
	exporter := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "ns", Labels: map[string]string{"app": "exporter"}, OwnerReferences: []metav1.OwnerReference{{Kind: "DaemonSet", Name: "exporter", Controller: new(true)}},
	}}
	fleet := Fleet{Nodes: []*corev1.Node{node("a", "x"), node("b", "y")}, Pods: []*corev1.Pod{exporter}}

	assert.Equal(t, []string{"ok [] every selector matches; nodes by pool: x 1, default 1"}, found(t, `
pools: [{name: default}, {name: x, selector: pool=x}]
defaults: {clients: [{daemonSet: ns/exporter}, {selector: app=exporter}], pauseLabels: [pool], drain: {waitFor: app=exporter}}`, contract.CheckSelectors, fleet))
	assert.Equal(t, []string{
		"problem [] pool x gets no node: all that match pool=x are in the earlier pool(s) wide",
		"problem [] the selector pool=z of pool z matches no node",
		"problem [] the client ns/other has a pod on no node",
		"problem [] the clients' selector app=other matches no DaemonSet's pod on any node",
		"warning [] no node has absent, which is among pauseLabels",
		"warning [] waitFor app=job of rule r matches no pod",
	}, found(t, `
pools: [{name: wide, selector: pool}, {name: x, selector: pool=x}, {name: z, selector: pool=z}]
defaults: {clients: [{daemonSet: ns/other}, {selector: app=other}], pauseLabels: [absent]}
rules: [{name: r, when: {xid: 79}, drain: {waitFor: app=job}}]`, contract.CheckSelectors, fleet))
}

func TestURLFilesAreReadAndNeverQuoted(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{"good": "https://example.com/secret\r\n", "empty": "", "other": "secret"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	for name, want := range map[string]string{"good": "ok []", "empty": "is empty", "other": "not a URL", "absent": "is missing", "": "not a plain file"} {
		lines := found(t, fmt.Sprintf("notifications: [{urlFile: %q}]", filepath.Join(dir, name)), contract.CheckWebhooks, Fleet{})
		require.Len(t, lines, 1)
		assert.Contains(t, lines[0], want)
		assert.NotContains(t, lines[0], "secret")
	}
}

const faultRules = `
pools: [{name: watched, selector: pool=watched, mode: shadow}]
rules:
  - {name: hang, when: {nodeCondition: Hang}, gpus: [all]}
  - {name: burnt, when: {nodeCondition: Burnt}, gpus: [all], action: quarantine}
  - {name: warm, when: {nodeCondition: Warm}, gpus: [all], action: report}
  - {name: tainted, when: {deviceTaint: example.com/bad}}`

func TestStandingFaultsByNodeAndRule(t *testing.T) {
	optedOut, quarantined := node("opted-out", "", "Hang"), node("quarantined", "", "Hang")
	optedOut.Labels[api.LabelOptOut] = "true"
	quarantined.Spec.Taints = []corev1.Taint{{Key: api.TaintQuarantined, Effect: corev1.TaintEffectNoSchedule}}
	slice := &resourcev1.ResourceSlice{Spec: resourcev1.ResourceSliceSpec{
		NodeName: new("dra"), Devices: []resourcev1.Device{{Name: "unknown", Taints: []resourcev1.DeviceTaint{{Key: "example.com/bad"}}}},
	}}

	assert.Equal(t, []string{
		"warning [a b] the condition Hang=True stands, and rule hang would start a recovery at once",
		"warning [c] the condition Hang=True stands, and rule hang would start a recovery, but only in shadow mode",
		"warning [d] the condition Burnt=True stands, and rule burnt would drain and quarantine the node at once",
		"warning [d] the condition Hang=True stands, and rule hang would start a recovery, unless another rule's reset answers it first",
		"warning [dra] the device taint example.com/bad names no GPU, so rule tainted would do nothing",
	}, found(t, faultRules, contract.CheckFaults, Fleet{Slices: []*resourcev1.ResourceSlice{slice}, Nodes: []*corev1.Node{
		node("a", "", "Hang"), node("b", "", "Hang"), node("c", "watched", "Hang"), node("d", "", "Hang", "Burnt"), node("e", "", "Warm"), node("dra", ""), optedOut, quarantined,
	}}))
}

func TestAFaultStartsNothingNewUnlessItWasOnlyWatched(t *testing.T) {
	fleet := Fleet{InForce: parsed(t, faultRules), Nodes: []*corev1.Node{node("a", "", "Hang"), node("b", "watched", "Hang")}}

	assert.Equal(t, []string{
		"warning [a] the condition Hang=True stands and matches rule r; the policy in force acts on it already",
		"warning [b] the condition Hang=True stands, and rule r would start a recovery at once",
	}, found(t, "rules: [{name: r, when: {nodeCondition: Hang}, gpus: [all]}]", contract.CheckFaults, fleet))
}

func TestTheFindingsOfALargeFleetFitInAPayload(t *testing.T) {
	fleet := Fleet{InForce: &policy.Policy{}, Now: time.Now()}
	for i := range 5000 {
		fleet.Nodes = append(fleet.Nodes, node(fmt.Sprint(strings.Repeat("n", 240), i), "", "Hang", "Burnt"))
	}

	result := Check(parsed(t, faultRules), fleet)

	data, err := json.Marshal(result)
	require.NoError(t, err)
	assert.Less(t, len(data), 1<<20)
	last := result.Findings[len(result.Findings)-1]
	assert.Equal(t, 5000, len(last.Nodes)+last.MoreNodes)
}

func TestAHeavierRuleInShadowModeHoldsNoRecoveryBack(t *testing.T) {
	file := strings.Replace(faultRules, "name: burnt,", "name: burnt, mode: shadow,", 1)

	assert.Contains(t, found(t, file, contract.CheckFaults, Fleet{Nodes: []*corev1.Node{node("a", "", "Hang", "Burnt")}}),
		"warning [a] the condition Hang=True stands, and rule hang would start a recovery at once")
}

func TestANarrowerShadowRuleHidesNoRecovery(t *testing.T) {
	file := faultRules + "\n  - {name: ring, when: {nodeCondition: Hang, reason: Ring}, gpus: [all], mode: shadow}"
	fleet := Fleet{Nodes: []*corev1.Node{node("a", "", "Hang")}}
	fleet.Nodes[0].Status.Conditions[0].Reason = "Ring"

	assert.Equal(t, []string{
		"warning [a] the condition Hang=True stands, and rule hang would start a recovery at once",
		"warning [a] the condition Hang=True stands, and rule ring would start a recovery, but only in shadow mode",
	}, found(t, file, contract.CheckFaults, fleet))
	fleet.InForce = parsed(t, file)
	assert.Contains(t, found(t, file, contract.CheckFaults, fleet)[0], "acts on it already")
}

func TestAlertsThatTheShadowHasHeardAreNoAllClear(t *testing.T) {
	const file = "rules: [{name: lost, when: {alert: GPULost}, gpus: [all]}]"
	fleet := Fleet{InForce: parsed(t, "defaults: {mode: shadow}\n"+file), Nodes: []*corev1.Node{node("a", ""), node("b", "")}, Unasked: []string{"b"}}
	const unknown = "warning [b] whether a firing alert would start a recovery is not known"
	assert.Equal(t, []string{unknown}, found(t, file, contract.CheckFaults, fleet))

	fleet.Alerts = map[string][]contract.Fault{"a": {{Source: contract.FromAlert, Trigger: contract.Trigger{Alert: "GPULost"}}}}
	assert.Equal(t, []string{"warning [a] the alert GPULost stands, and rule lost would start a recovery at once", unknown}, found(t, file, contract.CheckFaults, fleet))
	assert.False(t, ActsOnAlerts(fleet.InForce, policy.DefaultPool))
}
