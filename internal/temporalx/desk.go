package temporalx

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// deskRunTimeout ends a run that only older workers see, as after a rollback.
const deskRunTimeout = time.Minute

// EnsureDesk runs the desk's workflow, unless Temporal has a run of it that can be queried.
func EnsureDesk(ctx context.Context, temporal client.Client) error {
	info, err := Describe(ctx, temporal, contract.DeskID, "")
	status := info.GetStatus()
	if IgnoreNotFound(err) != nil || status == enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED || status == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return err
	}
	options := client.StartWorkflowOptions{
		ID: contract.DeskID, TaskQueue: api.TaskQueue, WorkflowExecutionTimeout: deskRunTimeout, StaticSummary: "Answer reading commands, through queries",
	}
	_, err = temporal.ExecuteWorkflow(ctx, options, contract.DeskWorkflow)
	return err
}

// AskDesk sends one of the desk's queries, and reads its answer into value.
func AskDesk(ctx context.Context, temporal client.Client, query string, question contract.Question, value any) error {
	answer, err := queryDesk(ctx, temporal, query, question)
	// A worker may have died with the question.
	if _, lost := errors.AsType[*serviceerror.DeadlineExceeded](err); (lost || answer.Late) && ctx.Err() == nil {
		answer, err = queryDesk(ctx, temporal, query, question)
	}
	if err != nil {
		return err
	}
	if answer.Error != "" {
		return errors.New(answer.Error)
	}
	return json.Unmarshal(answer.Value, value)
}

func queryDesk(ctx context.Context, temporal client.Client, query string, question contract.Question) (answer contract.Answer, _ error) {
	encoded, err := temporal.QueryWorkflow(ctx, contract.DeskID, "", query, question)
	if err == nil {
		err = encoded.Get(&answer)
	}
	return answer, err
}
