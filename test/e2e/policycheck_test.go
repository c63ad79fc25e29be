package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func TestPolicyCheckHoldsAFileAgainstTheFleet(t *testing.T) {
	s := newScene(t, setup{})
	root, err := testenv.RepositoryRoot(s.ctx)
	require.NoError(t, err)
	s.setHang(corev1.ConditionTrue)
	good := s.file("good.yaml", withRules(conditionRule)+"notifications: [{url: 'http://127.0.0.1:1/a-secret-path'}]")

	s.await("the standing fault to be named", func() error {
		out := s.cliOK("policy", "check", good)
		return unless(strings.Contains(out, s.node.Name+": the condition") && strings.Contains(out, "would start a recovery at once"), "%s", out)
	})
	example := s.cli("policy", "check", filepath.Join(root, "examples", "nvidia.yaml"))
	invalid := s.cli("policy", "check", s.file("bad.yaml", "poolz: []"), "-o", "json")

	assert.Equal(t, 1, example.ExitCode)
	assert.Contains(t, example.Stdout, "rule xid-reboot would fail: no agent allows or supports reboot")
	assert.Contains(t, example.Stdout, "pool=training of pool training matches no node")
	assert.Contains(t, example.Stdout, "urlFile /etc/gpu-recovery/notifications/slack is missing")
	assert.Equal(t, 1, invalid.ExitCode)
	assert.Contains(t, invalid.Stdout, `line 1: unknown key \"poolz\"`)
	assert.False(t, s.taints.everTainted())
	s.await("the checks to be listed", func() error { return unless(s.countWorkflows() >= 2, "they are not") })
	listed, err := s.Client.ListWorkflow(s.ctx, &workflowservice.ListWorkflowExecutionsRequest{})
	require.NoError(t, err)
	for _, run := range listed.GetExecutions() {
		assert.NotContains(t, (&recovery{s, run.GetExecution().GetWorkflowId()}).history().String(), "a-secret-path")
	}
}

func TestDoctorFailsOnlyForARuleThatWorksNowhere(t *testing.T) {
	const lenient = "pools: [{name: scaled-to-zero, selector: pool=none}]\nnotifications: [{urlFile: /absent/url}]\n"
	s := newScene(t, setup{policy: lenient})
	s.publishGPUs()
	s.await("the node's GPUs to be known", func() error { return unless(s.doctor()["agent"] == "", "they are not") })

	out := s.cliOK("doctor")
	assert.Contains(t, out, "of pool scaled-to-zero matches no node")
	assert.Contains(t, out, "urlFile /absent/url is missing")

	s.file("policy.yaml", lenient+withRules("{name: reboots, when: {kernel: wedged}, methods: [reboot]}"))
	s.await("the rule to fail the check", func() error {
		result := s.cli("doctor")
		return unless(result.ExitCode == 1 && strings.Contains(result.Stdout, "rule reboots would fail"), "%s", result.Output())
	})
}
