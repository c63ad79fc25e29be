package starter

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// troubledTemporal lists workflows by query, and fails the signals to some.
type troubledTemporal struct {
	client.Client
	listed    map[string][]string
	errs      map[string]error
	mu        sync.Mutex
	signalled []string
}

func (f *troubledTemporal) ListWorkflow(_ context.Context, request *workflowservice.ListWorkflowExecutionsRequest) (*workflowservice.ListWorkflowExecutionsResponse, error) {
	var answer workflowservice.ListWorkflowExecutionsResponse
	for _, id := range f.listed[request.GetQuery()] {
		answer.Executions = append(answer.Executions, &workflowpb.WorkflowExecutionInfo{Execution: &commonpb.WorkflowExecution{WorkflowId: id, RunId: "run-" + id}})
	}
	return &answer, nil
}

func (f *troubledTemporal) SignalWorkflow(_ context.Context, id, _, _ string, _ any) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.signalled = append(f.signalled, id)
	return f.errs[id]
}

func TestCancelAllTakesRolloutsFirstAndGoesOnPastAFailure(t *testing.T) {
	temporal := &troubledTemporal{
		listed: map[string][]string{openRollouts: {"rollout"}, temporalx.OpenRecoveries: {"busy", "ended", "good"}},
		errs:   map[string]error{"busy": errors.New("busy"), "ended": serviceerror.NewNotFound("completed")},
	}
	c := &canceler{remote: remote{Client: temporal}, done: map[string]bool{}, failed: map[string]error{}}

	c.cancelListed(t.Context())

	assert.Equal(t, "rollout", temporal.signalled[0])
	assert.Equal(t, []canceledRecovery{{WorkflowID: "good"}}, c.result.Recoveries)
	assert.Len(t, c.failed, 1)

	temporal.errs, temporal.signalled = nil, nil
	temporal.listed[temporalx.OpenRecoveries] = []string{"busy", "good", "listed late"}
	c.cancelListed(t.Context())

	assert.ElementsMatch(t, []string{"busy", "listed late"}, temporal.signalled)
	assert.Empty(t, c.failed)
}
