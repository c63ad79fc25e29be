package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
)

func TestARecoveryCanBeFollowedFromTheToolsThatOperatorsHave(t *testing.T) {
	s := newScene(t, setup{})
	pod, budget := s.protectedPod("db")
	r := s.start()
	r.awaitBlocker(api.BlockerBudget, "db-budget")

	assert.Equal(t, r.id, read(s, s.node).Annotations[api.AnnotationWorkflow])
	query := fmt.Sprintf("%s = '%s' AND %s = 'default' AND %s = 'Draining'", api.SearchNode, s.node.Name, api.SearchPool, api.SearchPhase)
	s.await("the search to find it", func() error {
		found, err := s.Client.CountWorkflow(s.ctx, &workflowservice.CountWorkflowExecutionsRequest{Query: query})
		return unless(found.GetCount() == 1, "%v: %v", found, err)
	})
	metadata := s.temporalCLI("workflow", "metadata", "--workflow-id", r.id)
	assert.Contains(t, metadata, "never allows eviction")
	assert.Contains(t, metadata, "Delete the pods that budgets protect")

	s.relax(budget)
	r.assertRecovers(pod)
	for _, reason := range []string{"GPURecoveryStarted", "GPUDrained", "GPUResetting", "GPUResetDone", "GPURecovered"} {
		s.awaitEvents(reason, 1)
	}
	assert.Len(t, s.events("GPUResetDone"), 1) // GPUResetting repeats if the agent declines a slow order
	for _, event := range r.history().GetEvents() {
		if step := event.GetActivityTaskScheduledEventAttributes(); step != nil {
			assert.NotEmpty(t, event.GetUserMetadata().GetSummary().GetData(), "%s has no summary", step.GetActivityType().GetName())
		}
	}
}

func TestAllWorksWhereSearchAttributesCannotBeRegistered(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	// A namespace on an SQL database has room for ten Keyword attributes.
	for i := range 10 {
		_, err := s.Client.OperatorService().AddSearchAttributes(s.ctx, &operatorservice.AddSearchAttributesRequest{
			Namespace: s.Name, SearchAttributes: map[string]enums.IndexedValueType{fmt.Sprint("Taken", i): enums.INDEXED_VALUE_TYPE_KEYWORD},
		})
		if err != nil {
			require.ErrorContains(t, err, "more than")
			break
		}
	}
	s.startWorker("")
	require.Contains(t, s.doctor()["search"], "lacks the search attributes")

	r := s.start()

	r.assertRecovers()
	s.await("the recovery to be found by its node", func() error {
		found := cliJSON[[]api.Status](s, "history", s.node.Name)
		return unless(len(found) == 1 && found[0].Phase == api.PhaseRecovered, "%+v", found)
	})
	assert.Equal(t, r.id, cliJSON[api.Status](s, "status", s.node.Name).WorkflowID)
}
