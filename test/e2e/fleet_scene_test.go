package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/node/faults"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// Rules that reset by flr, for each kind of trigger.
const (
	xidRule       = "{name: xid, when: {xid: [reset, reboot]}, methods: [flr]}"
	conditionRule = "{name: hang, when: {nodeCondition: GPUHang}, gpus: ['" + fakehost.GPU0 + "'], methods: [flr]}"
	alertRule     = "{name: alert, when: {alert: GPULost}, methods: [flr]}"
)

func withRules(rules ...string) string { return "rules: [" + strings.Join(rules, ", ") + "]\n" }

// sibling is a scene for one more node of the site, with its own host and agent.
func (s *scene) sibling(suffix string) *scene {
	s.t.Helper()
	other := *s
	other.node = s.addNode(suffix)
	other.taints, other.host = other.watchTaints(), s.newHost(other.node.Name)
	var err error
	other.agent, err = s.StartAgent(s.ctx, other.node.Name, other.host.Root())
	require.NoError(s.t, err)
	return &other
}

// awaitKernelWatch waits for the agent to follow the log, since on its first start it skips what is there.
func (s *scene) awaitKernelWatch() {
	s.t.Helper()
	s.await("the agent to follow the kernel log", func() error {
		_, err := os.Stat(filepath.Join(s.host.Root(), faults.CursorFile))
		return err
	})
}

func xidLine(address string, xid int) string {
	return fmt.Sprintf("NVRM: Xid (PCI:%s): %d, pid=4242, name=python, a test", strings.TrimSuffix(address, ".0"), xid)
}

func (s *scene) logXid(address string, xid int) {
	s.t.Helper()
	s.awaitKernelWatch()
	s.host.Log(xidLine(address, xid))
}

// setHang sets the node condition GPUHang, as node-problem-detector would.
func (s *scene) setHang(status corev1.ConditionStatus) {
	s.t.Helper()
	_, err := testenv.EditStatus(s.ctx, s.Cluster, s.node, func(node *corev1.Node) {
		node.Status.Conditions = append(node.Status.Conditions[:1], corev1.NodeCondition{
			Type: "GPUHang", Status: status, Message: "a ring timed out", LastTransitionTime: metav1.Now(), LastHeartbeatTime: metav1.Now(),
		})
	})
	require.NoError(s.t, err)
}

// pastRecoveries returns the node's recoveries by `history`, the oldest first.
func (s *scene) pastRecoveries() []api.Status {
	s.t.Helper()
	all := cliJSON[[]api.Status](s, "history", s.node.Name)
	slices.SortFunc(all, func(a, b api.Status) int { return a.StartedAt.Compare(b.StartedAt) })
	return all
}

// awaitTriggered returns the node's nth recovery, counted from one.
func (s *scene) awaitTriggered(n int) *recovery {
	s.t.Helper()
	var all []api.Status
	s.await(fmt.Sprintf("recovery number %d", n), func() error {
		time.Sleep(200 * time.Millisecond) // each look is a process
		all = s.pastRecoveries()
		return unless(len(all) >= n, "there are %d", len(all))
	})
	return &recovery{s, all[n-1].WorkflowID}
}

// assertRecoveriesStayAt fails if the node has, or soon gets, another number of recoveries.
func (s *scene) assertRecoveriesStayAt(n int) {
	s.t.Helper()
	time.Sleep(aWhile)
	assert.Len(s.t, s.pastRecoveries(), n)
}

// awaitVerdict waits for the worker to log what became of a fault.
func (s *scene) awaitVerdict(action string, count int) {
	s.t.Helper()
	s.await(fmt.Sprintf("%d fault(s) to be %s", count, action), func() error {
		got := strings.Count(s.worker.LogTail(100000), `"action":"`+action+`"`)
		return unless(got >= count, "%d were", got)
	})
}

func (s *scene) faultsWorkflow() *recovery { return &recovery{s, "gpu-recovery-faults-" + s.node.Name} }

func (s *scene) countWorkflows() int64 {
	s.t.Helper()
	answer, err := s.Client.CountWorkflow(s.ctx, &workflowservice.CountWorkflowExecutionsRequest{Query: "WorkflowType != 'GPUDesk'"})
	require.NoError(s.t, err)
	return answer.GetCount()
}

func (s *scene) awaitMetricLine(line string) {
	s.t.Helper()
	s.await(line, func() error {
		page, err := testenv.Get(s.ctx, s.worker.URL+"/metrics")
		return unless(err == nil && strings.Contains(page, line), "it is not on the page (%v)", err)
	})
}
