package gateway

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	service "go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

func TestOneNodeCannotUseUpTemporalsPollers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &Gateway{limits: newLimits()}
		g.stopping, g.stop = context.WithCancel(t.Context())
		ended := make(chan codes.Code, 2*maxPolls)
		poll := func(node string) {
			c := call{Gateway: g, node: node, allowance: g.limits.of(node), forward: func(ctx context.Context, _ any) (any, error) {
				<-ctx.Done()
				return nil, ctx.Err()
			}}
			_, err := c.serve(t.Context(), &service.PollActivityTaskQueueRequest{TaskQueue: &taskqueuepb.TaskQueue{Name: contract.NodeQueue(node)}})
			ended <- status.Code(err)
		}
		for range maxPolls + 1 {
			go poll("greedy")
		}
		go poll("other")
		synctest.Wait()
		require.Len(t, ended, 1)
		assert.Equal(t, codes.ResourceExhausted, <-ended)

		g.stop()
		for range maxPolls + 1 {
			assert.Equal(t, codes.Unavailable, <-ended, "a stopping worker sends its agents to another")
		}
	})
}

func TestAFloodOfFaultsIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var passed int
		c := call{Gateway: &Gateway{}, node: "gpu-1", allowance: newLimits().of("gpu-1"), forward: func(_ context.Context, request any) (any, error) {
			passed++
			return request, nil
		}}
		fault, err := converter.GetDefaultDataConverter().ToPayloads(contract.Fault{Source: contract.FromKernel})
		require.NoError(t, err)
		for range 2 * faultBurst {
			_, err = c.serve(t.Context(), &service.SignalWithStartWorkflowExecutionRequest{WorkflowId: contract.FaultsID("gpu-1"), SignalName: contract.SignalFault, SignalInput: fault})
		}
		assert.Equal(t, faultBurst, passed)
		assert.ErrorContains(t, err, "faults a second")
	})
}
