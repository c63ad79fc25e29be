package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// releasedBill is what a blocked recovery cost in a day with a heartbeat every 3 s and a query every 10 s.
const releasedBill = 2*28800 + 8640

// billedCalls are those that Temporal Cloud counts as an action, or that carry commands which it does.
var billedCalls = []string{
	"RecordActivityTaskHeartbeat", "QueryWorkflow", "SignalWorkflowExecution", "SignalWithStartWorkflowExecution", "StartWorkflowExecution",
	"RespondActivityTaskFailed", "RespondActivityTaskFailedById", "RespondActivityTaskCompleted", "RespondWorkflowTaskCompleted",
}

// billed counts the actions of one blocked recovery, with two workers that are scraped, and then times a takeover and a cancel.
func billed(t *testing.T) []figure {
	const node, scrapeEvery = "gpu", 15 * time.Second
	lasts := shrunk(2 * time.Minute) // the period of a quiet wait's heartbeat
	l := newLab(t, testenv.ClusterOptions{Controllers: true, Kubelet: true})
	l.addNode(node)
	l.runPods(node, 1, node)
	l.enforce(testenv.Budget(l.Name, node, node, 1))
	first := l.startWorker()
	agent := l.startAgent(node)
	run, err := l.startRecovery(node)
	require.NoError(t, err)
	l.awaitAttempt(run.GetID(), "Evict", 1)
	second, err := l.StartWorker(l.ctx, "--policy", l.policyFile())
	require.NoError(t, err)

	count := func() (sum float64) {
		for _, daemon := range []*testenv.Daemon{first, second, agent} {
			sum += l.temporalCalls(daemon, func(name string) bool { return slices.Contains(billedCalls, name) })
		}
		return sum
	}
	count()
	time.Sleep(shrunk(10 * time.Second))
	before, after := count(), 0.0
	for began := time.Now(); time.Since(began) < lasts; after = count() {
		time.Sleep(min(scrapeEvery, lasts))
	}
	figures := []figure{timesBetter("actions a day, against a heartbeat every 3 s", (after-before)*24/lasts.Hours(), releasedBill, 10, "")}

	killed := time.Now()
	first.Kill()
	l.awaitAttempt(run.GetID(), "Evict", 2)
	figures = append(figures, under("a worker's death to the takeover", time.Since(killed).Seconds(), 12.5, "s"))

	time.Sleep(shrunk(15 * time.Second)) // the workflow too has to move to the other worker
	seconds := l.secondsToUntaint(node, func() func() {
		return func() { require.NoError(t, l.Client.SignalWorkflow(l.ctx, run.GetID(), "", api.SignalCancel, nil)) }
	})
	return append(figures, plain("cancel to untaint", seconds, "s"))
}

func (l *lab) awaitAttempt(workflowID, step string, attempt int32) {
	require.Eventually(l.t, func() bool {
		described, err := l.Client.DescribeWorkflow(l.ctx, workflowID, "")
		if err != nil {
			return false
		}
		pending := described.RawResponse.GetPendingActivities()
		return len(pending) == 1 && pending[0].GetActivityType().GetName() == step && pending[0].GetAttempt() >= attempt && pending[0].GetLastStartedTime() != nil
	}, testenv.Timeout, 50*time.Millisecond, fmt.Sprint("attempt ", attempt, " of ", step))
}
