package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/tenants"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// workInbox is a webhook that keeps the workloads of each kind of notification.
func workInbox(t *testing.T) (policy string, await func(*scene, contract.NotificationKind) []api.Workload) {
	var received sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var n contract.Notification
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&n))
		received.Store(n.Kind, n.Workloads)
	}))
	t.Cleanup(server.Close)
	return "notifications: [{url: '" + server.URL + "'}]\n", func(s *scene, kind contract.NotificationKind) (workloads []api.Workload) {
		s.t.Helper()
		s.await("the notification "+string(kind), func() error {
			value, found := received.Load(kind)
			workloads, _ = value.([]api.Workload)
			return unless(found, "it has not come")
		})
		return workloads
	}
}

// awaitToldOnce returns the message of the pod's one event with this reason.
func (s *scene) awaitToldOnce(pod *corev1.Pod, reason string) string {
	s.t.Helper()
	var events *corev1.EventList
	s.await(reason+" on "+pod.Name, func() (err error) {
		events, err = s.Cluster.Client.CoreV1().Events(pod.Namespace).List(s.ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(pod.UID) + ",reason=" + reason})
		return unless(err == nil && len(events.Items) > 0, "there is none: %v", err)
	})
	// On a busy machine a pod is slow to stop, and is rightly told of that too.
	told := slices.DeleteFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, ": terminating") })
	require.Len(s.t, told, 1)
	return told[0].Message
}

func TestPlanStatusAndNotificationsSayWhoseWorkItIs(t *testing.T) {
	notifications, notified := workInbox(t)
	s := newScene(t, setup{policy: notifications + "defaults: {teamLabels: [team]}\napproval: {methods: [flr]}\n"})
	rank := func(name string, options ...testenv.PodOption) *corev1.Pod {
		return s.pod(name, append(options, testenv.Annotated("scheduling.k8s.io/group-name", "llm"), testenv.Labeled("team", "speech"))...)
	}
	other := s.addNode("other")
	here := rank("rank-0", testenv.WithEmptyDir())
	far := rank("rank-1", testenv.On(other.Name), asking("nvidia.com/gpu"), testenv.Claiming("far-gpu"))
	s.claim("far-gpu", testenv.SliceDevice("gpu.nvidia.com", other.Name, 0), far)
	db, budget := s.protectedPod("db")
	assertNamed := func(where string, workloads []api.Workload) {
		t.Helper()
		require.Len(t, workloads, 2, where)
		gang := workloads[0]
		assert.False(t, gang.Since.IsZero(), where)
		assert.Equal(t, api.Workload{
			Kind: "VolcanoGroup", Namespace: s.Name, Name: "llm", Gang: true, Team: map[string]string{"team": "speech"},
			GPUs: 2, Pods: 2, Nodes: 2, Since: gang.Since, RunSeconds: gang.RunSeconds,
		}, gang, where)
		assert.Equal(t, "db", workloads[1].Name, where)
	}
	line := "VolcanoGroup " + s.Name + "/llm (team=speech): 2 GPUs, a gang of 2 pods on 2 nodes, has run "

	planArgs := []string{"plan", s.node.Name, "--gpu", fakehost.GPU0}
	assertNamed("plan", awaitJSON(s, "the worker to have seen the pods and the claim", func(plan api.Plan) bool {
		return len(plan.Workloads) == 2 && plan.Workloads[0].GPUs == 2 && plan.Workloads[0].Pods == 2
	}, planArgs...).Workloads)
	plan := s.cliOK(planArgs...)
	assert.Contains(t, plan, line)
	assert.Contains(t, plan, "/rank-0: its emptyDir data")
	assert.Equal(t, 2, strings.Count(plan, "has no controller"))

	r := s.start(draining(api.Drain{StallAfter: "1s"}))
	assertNamed("awaitingApproval", notified(s, contract.NotifyAwaitingApproval))
	r.signal(api.SignalApprove, nil)
	assertNamed("stalled", notified(s, contract.NotifyStalled))
	assert.Contains(t, s.cliOK("status", s.node.Name), line)
	s.awaitToldOnce(db, tenants.ReasonBlocks)

	queued := s.start(resetting(api.MethodRebind, fakehost.GPU0))
	assert.Contains(t, text.Map(queued.awaitPhase(api.PhaseQueued).Workloads, func(w api.Workload) string { return w.Name }), "db")
	queued.signal(api.SignalCancel, nil)
	queued.ends(canceled)

	s.relax(budget)
	r.assertRecovers(here, db)
	assertNamed("recovered", notified(s, contract.NotifyRecovered))
	assertNamed("the last status", r.status().Workloads)
	assert.Contains(t, s.awaitToldOnce(db, tenants.ReasonBlocks), "db-budget")
	for _, pod := range []*corev1.Pod{here, db} {
		assert.Contains(t, s.awaitToldOnce(pod, tenants.ReasonEvicted), s.node.Name+" (a test)")
	}
}

func TestAQuarantinesNotificationNamesTheWorkThatWasRemoved(t *testing.T) {
	notifications, notified := workInbox(t)
	s := newScene(t, setup{policy: notifications + withRules("{name: broken, when: {xid: reset}, action: quarantine, drain: {disableEviction: true}}")})
	pod := s.pod("work")

	s.logXid(fakehost.GPU0, 119)

	workloads := notified(s, contract.NotifyQuarantined)
	require.Len(t, workloads, 1)
	assert.Equal(t, "work", workloads[0].Name)
	assert.Contains(t, s.awaitToldOnce(pod, tenants.ReasonDeleted), "119")
}
