package install

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/cleanup"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/dra"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

const (
	pluginLabel    = "nvidia.com/gpu.deploy.device-plugin"
	autoscalerHold = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
)

func (in *installation) now(node *corev1.Node) *corev1.Node {
	in.t.Helper()
	node = must(testenv.Read(in.ctx, in.Cluster, node))(in.t)
	delete(node.Annotations, "node.alpha.kubernetes.io/ttl") // the controller manager's
	return node
}

func (in *installation) assertUnchanged(nodes ...*corev1.Node) {
	in.t.Helper()
	for _, node := range nodes {
		now := in.now(node)
		assert.Equal(in.t, node.Spec, now.Spec)
		assert.Equal(in.t, node.Labels, now.Labels)
		assert.Equal(in.t, fmt.Sprint(node.Annotations), fmt.Sprint(now.Annotations))
	}
}

func TestAnUninstallInMidRecoveryLeavesNoMarkAfterCleanup(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	asFound := func(node *corev1.Node) {
		node.Labels[pluginLabel] = "true"
		node.Annotations = map[string]string{autoscalerHold: "false"}
		node.Spec.Taints = []corev1.Taint{{Key: "example.com/other", Effect: corev1.TaintEffectPreferNoSchedule}}
	}
	draining, resetting := in.addNode("draining", asFound), in.addNode("resetting", asFound)
	idle, host := in.newHost(draining), in.newHost(resetting)
	in.install("policy: {pools: [{name: all, selector: "+testenv.LabelSite+", maxConcurrent: 2}]}", in.onSharedTemporal())
	agents, workers := in.pods(in.Name, "agent", 2), in.pods(in.Name, "worker", 2)
	containers := []*container{in.start(workers[0], nil), in.start(agents[0], idle), in.start(agents[1], host)}
	must(in.Cluster.RunPod(in.ctx, testenv.Pod(in.Name, "slow", testenv.On(draining.Name), testenv.StopsAfter(testenv.Never))))(t)
	host.HangResets()
	for _, node := range []*corev1.Node{draining, resetting} {
		in.must("gpu-recovery", "start", node.Name, "--gpu", fakehost.GPU0, "--method", "flr", "--cordon", "--detach")
	}
	in.await("a drain and a reset", func() error {
		if marks.Read(in.now(draining)) == nil || !host.ResetPending() {
			return errors.New("not both have begun")
		}
		return nil
	})
	require.Equal(t, marks.Paused, in.now(resetting).Labels[pluginLabel])
	args := []string{"cleanup", "--namespace", in.Name, "--node-selector", testenv.LabelSite + "=" + in.Name}

	_, err := in.run("gpu-recovery", args...)
	assert.ErrorContains(t, err, workers[0].Name)
	assert.ErrorContains(t, err, agents[1].Name)

	in.must("helm", "uninstall", in.release, "--namespace", in.Name)
	in.must("kubectl", "wait", "--for=delete", "pod", "--namespace", in.Name, "--selector", "app.kubernetes.io/name=gpu-recovery")
	for _, c := range containers {
		c.Kill()
	}
	in.temporal = "127.0.0.1:1" // nothing listens here
	marked := []*corev1.Node{in.now(draining), in.now(resetting)}
	planned := fromJSON[cleanup.Report](t, in.must("gpu-recovery", append(args, "--dry-run", "-o", "json")...))
	in.assertUnchanged(marked...)

	done := fromJSON[cleanup.Report](t, in.must("gpu-recovery", append(args, "-o", "json")...))

	assert.Equal(t, planned.Nodes, done.Nodes)
	require.Len(t, done.Nodes, 2)
	assert.Equal(t, []string{pluginLabel}, done.Nodes[1].Restored)
	assert.Contains(t, done.Nodes[1].Unheld, autoscalerHold)
	assert.True(t, done.Nodes[1].Uncordoned)
	in.assertUnchanged(draining)
	doubted := in.now(resetting)
	assert.Nil(t, marks.Read(doubted))
	assert.Subset(t, doubted.Labels, resetting.Labels)
	assert.EqualValues(t, api.StateQuarantined, doubted.Labels[api.LabelState])
	assert.Contains(t, must(in.Cluster.Taints(in.ctx, resetting.Name))(t), api.TaintQuarantined)
	assert.Equal(t, []string{fakehost.GPU0}, marks.ReadQuarantine(doubted).GPUs)
	assert.Contains(t, in.must("gpu-recovery", args...), "cleanup --lift-quarantines "+resetting.Name)

	in.must("gpu-recovery", append(args, "--lift-quarantines", resetting.Name)...)

	in.assertUnchanged(draining, resetting)
	assert.Contains(t, in.must("gpu-recovery", args...), "No node carries a mark")
}

// Not parallel: another test's worker would sweep these notices, which no record explains.
func TestCleanupTakesBackTheNoticesAndSteeringOfItsNodes(t *testing.T) {
	in := newInstallation(t)
	covered, other := in.addNode("covered", nil), in.addNode("other", nil)
	must(testenv.Edit(in.ctx, in.Cluster, covered, func(n *corev1.Node) { marks.Steer(n, contract.RolloutID{}) }))(t)
	noticedBy := func(node *corev1.Node) *corev1.Pod {
		return must(in.Cluster.RunPod(in.ctx, testenv.Pod(in.Name, node.Name, testenv.On(other.Name),
			testenv.Labeled(drain.NoticeLabel(contract.Owner{Node: node.Name, Run: node.Name})), testenv.Annotated(api.AnnotationEvictAt, "2030-01-01T00:00:00Z"))))(t)
	}
	withdrawn, kept := noticedBy(covered), noticedBy(other)
	annotations := func(pod *corev1.Pod) map[string]string {
		return must(testenv.Read(in.ctx, in.Cluster, pod))(t).Annotations
	}

	assert.Contains(t, in.must("gpu-recovery", "cleanup", "--force", "--dry-run", covered.Name), in.Name+"/"+withdrawn.Name)
	assert.Contains(t, annotations(withdrawn), api.AnnotationEvictAt)
	report := in.must("gpu-recovery", "cleanup", "--force", covered.Name)

	assert.Contains(t, report, api.TaintRollout)
	assert.Contains(t, report, in.Name+"/"+withdrawn.Name)
	in.assertUnchanged(covered)
	assert.NotContains(t, annotations(withdrawn), api.AnnotationEvictAt)
	assert.Contains(t, annotations(kept), api.AnnotationEvictAt)
}

// Not parallel: it cleans the whole cluster.
func TestCleanupLiftsDeviceRulesOnlyWhereItIsTold(t *testing.T) {
	in := newInstallation(t)
	admin := must(kube.New(in.Cluster.Config, in.Name, ""))(t)
	admin.TrustDeviceRules = kube.TrustAlways
	first, second, bare := in.addNode("first", nil), in.addNode("second", nil), in.addNode("bare", nil)
	for _, name := range []string{first.Name, second.Name, "deleted"} {
		require.NoError(t, admin.QuarantineDevices(in.ctx, name, []dra.DeviceID{{Driver: "gpu.intel.com", Pool: name, Device: "gpu-0"}}))
	}
	for _, node := range []*corev1.Node{first, second} {
		must(testenv.Edit(in.ctx, in.Cluster, node, func(n *corev1.Node) {
			marks.AddQuarantine(n, contract.Quarantine{Reason: "it is dead", DevicesOnly: true})
		}))(t)
	}
	must(testenv.Edit(in.ctx, in.Cluster, bare, tainted(api.TaintInProgress)))(t)
	in.create(`{apiVersion: resource.k8s.io/v1alpha3, kind: DeviceTaintRule,
		metadata: {name: of-another}, spec: {deviceSelector: {driver: example.com}, taint: {key: other, effect: NoSchedule}}}`)
	worker := must(in.Cluster.RunPod(in.ctx, testenv.Pod(in.Name, "stuck", testenv.On(bare.Name),
		testenv.Labeled("app.kubernetes.io/name", "gpu-recovery"), testenv.Labeled("app.kubernetes.io/component", "worker"))))(t)
	rules := func() []kube.DeviceRule { return must(admin.DeviceRules(in.ctx))(t) }

	_, err := in.run("gpu-recovery", "cleanup", "--lift-quarantines")
	assert.ErrorContains(t, err, in.Name+"/"+worker.Name)
	_, err = in.run("gpu-recovery", "cleanup", "--force", "--lift-quarantines", "misspelt")
	assert.ErrorContains(t, err, "misspelt was not found")
	assert.Contains(t, in.must("gpu-recovery", "cleanup", "--lift-quarantines", "--dry-run"), worker.Name)
	in.must("gpu-recovery", "cleanup", "--force")
	assert.Len(t, rules(), 3)
	in.assertUnchanged(bare)

	in.must("gpu-recovery", "cleanup", "--force", "--lift-quarantines", first.Name)
	assert.Len(t, rules(), 2)
	in.assertUnchanged(first)
	assert.NotNil(t, marks.ReadQuarantine(in.now(second)))

	in.must("gpu-recovery", "cleanup", "--force", "--lift-quarantines", "--node-selector", testenv.LabelSite)
	assert.Len(t, rules(), 1)
	in.assertUnchanged(second)

	in.must("gpu-recovery", "cleanup", "--force", "--lift-quarantines")
	assert.Empty(t, rules())
	in.must("kubectl", "get", "devicetaintrule", "of-another")
}
