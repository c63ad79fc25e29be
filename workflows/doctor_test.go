package workflows

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/mock"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

// doctorOf runs the doctor on nodes whose agents answer by their task queue.
func doctorOf(t *testing.T, nodes []string, answer func(queue string) (gpu.Survey, error)) (findings []contract.Finding) {
	t.Helper()
	s := newStage(t)
	s.SetOnActivityStartedListener(func(*activity.Info, context.Context, converter.EncodedValues) {})
	s.OnActivity("ExamineCluster", mock.Anything).Return(contract.Examination{GPUNodes: nodes}, nil)
	s.OnActivity("SurveyGPUs", mock.Anything).Return(func(ctx context.Context) (gpu.Survey, error) { return answer(activity.GetInfo(ctx).TaskQueue) })
	s.ExecuteWorkflow(contract.DoctorWorkflow, []string{})
	require.NoError(t, s.GetWorkflowResult(&findings))
	return findings
}

func surveyWithProblems(count int, detail string) gpu.Survey {
	item := gpu.SurveyItem{Device: gpu.Device{Address: gpuA, Vendor: "nvidia"}, Methods: []api.Method{api.MethodFLR}}
	for i := range count {
		item.Problems = append(item.Problems, gpu.Problem{Detail: fmt.Sprint(i, detail)})
	}
	return gpu.Survey{Version: "v1", GPUs: []gpu.SurveyItem{item}}
}

func jsonOfFindings(t *testing.T, findings []contract.Finding) string {
	t.Helper()
	data, err := json.Marshal(findings)
	require.NoError(t, err)
	return string(data)
}

func TestOneAgentsAnswerCannotSpoilTheDoctor(t *testing.T) {
	long := strings.Repeat("x", 60<<10)
	for want, odd := range map[string]gpu.Survey{
		"bytes; the limit is": surveyWithProblems(20, long),
		"lists 500 GPUs":      {GPUs: make([]gpu.SurveyItem, 500)},
		"31 of many":          surveyWithProblems(4000, " of many"),
		"0xxx":                surveyWithProblems(2, long),
		"GPU(s) by xxx":       {GPUs: []gpu.SurveyItem{{Device: gpu.Device{Vendor: long}, Methods: []api.Method{api.Method(long)}}}},
		"failed xxx":          {},
	} {
		said := jsonOfFindings(t, doctorOf(t, []string{"odd", "good"}, func(queue string) (gpu.Survey, error) {
			switch {
			case queue == contract.NodeQueue("good"):
				return surveyWithProblems(0, ""), nil
			case odd.GPUs == nil:
				return odd, errors.New("failed " + long)
			}
			return odd, nil
		}))

		require.Less(t, len(said), 8<<10, want)
		assert.Contains(t, said, want)
		assert.Contains(t, said, "can reset 1 nvidia GPU(s) by flr", want)
	}
}

func TestTheFindingsOfManyOddAgentsFitInOnePayload(t *testing.T) {
	var nodes []string
	for i := range 30 {
		nodes = append(nodes, fmt.Sprint("n", i))
	}

	findings := doctorOf(t, nodes, func(queue string) (gpu.Survey, error) {
		return surveyWithProblems(32, queue+strings.Repeat("<", 700)), nil
	})

	assert.Less(t, len(jsonOfFindings(t, findings)), 2<<20)
	assert.Equal(t, contract.LevelProblem, findings[0].Level)
	assert.Contains(t, findings[len(findings)-1].Detail, "more did not fit")
}
