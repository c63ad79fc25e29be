package starter

import (
	"bytes"
	"context"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// desklessTemporal has a worker that polls, and no workflow.
type desklessTemporal struct {
	troubledTemporal
	started []any
}

func (*desklessTemporal) DescribeTaskQueue(context.Context, string, enumspb.TaskQueueType) (*workflowservice.DescribeTaskQueueResponse, error) {
	return &workflowservice.DescribeTaskQueueResponse{Pollers: []*taskqueuepb.PollerInfo{{}}}, nil
}

func (*desklessTemporal) QueryWorkflow(context.Context, string, string, string, ...any) (converter.EncodedValue, error) {
	return nil, serviceerror.NewNotFound("no such workflow")
}

func (*desklessTemporal) DescribeWorkflow(context.Context, string, string) (*client.WorkflowExecutionDescription, error) {
	return nil, serviceerror.NewNotFound("no such workflow")
}

func (f *desklessTemporal) ExecuteWorkflow(_ context.Context, _ client.StartWorkflowOptions, workflow any, _ ...any) (client.WorkflowRun, error) {
	f.started = append(f.started, workflow)
	return emptyRun{}, nil
}

type emptyRun struct{ client.WorkflowRun }

func (emptyRun) Get(context.Context, any) error { return nil }

func withOldWorker(t *testing.T) (remote, *desklessTemporal, *cobra.Command, *bytes.Buffer) {
	t.Helper()
	temporal, cmd, out := &desklessTemporal{}, &cobra.Command{}, &bytes.Buffer{}
	cmd.Flags().String("output", "text", "")
	cmd.SetContext(t.Context())
	cmd.SetOut(out)
	cmd.SetErr(out)
	return remote{Client: temporal}.afresh(t.Context()), temporal, cmd, out
}

func TestAPolicyCheckIsNotLeftToAnOldWorker(t *testing.T) {
	t.Parallel()
	r, temporal, _, _ := withOldWorker(t)

	_, err := r.checkPolicy(t.Context(), contract.PolicyCheck{})

	require.ErrorIs(t, err, errOldWorker)
	assert.Empty(t, temporal.started)
}

func TestAPauseOfAllPoolsPromisesNothingThatAnOldWorkerDoesNotDo(t *testing.T) {
	t.Parallel()
	r, _, cmd, out := withOldWorker(t)

	require.NoError(t, r.signalAllPools(cmd, api.SignalPause, api.Intent{}))

	assert.Contains(t, out.String(), "Any other starts unpaused")
	assert.NotContains(t, out.String(), "starts paused")
}

func TestAnOldWorkerPlansARolloutInAWorkflow(t *testing.T) {
	r, temporal, cmd, _ := withOldWorker(t)

	require.NoError(t, r.planRollout(cmd, api.Rollout{}))

	assert.Equal(t, []any{api.RolloutPlanWorkflow}, temporal.started)
}

func TestTheListOfRolloutsIsSuggestedOnlyIfItHasOne(t *testing.T) {
	r, temporal, _, _ := withOldWorker(t)

	_, err := r.findRollout(t.Context(), []string{"mistyped"})
	require.EqualError(t, err, `no rollout has the workflow ID "mistyped"`)

	temporal.listed = map[string][]string{allRollouts: {"rollout"}}
	_, err = r.findRollout(t.Context(), []string{"mistyped"})
	assert.ErrorContains(t, err, "see gpu-recovery rollout list")
}
