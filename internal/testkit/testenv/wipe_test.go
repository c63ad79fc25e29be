package testenv_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func TestAWipedTemporalHasLostItsWorkflows(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	temporal := testenv.TemporalFor(t, testenv.TemporalOptions{Persistent: true})
	c, err := temporal.NewNamespace(ctx, "fresh")
	require.NoError(t, err)
	defer c.Close()
	run, err := c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{TaskQueue: "unpolled"}, "Waiting")
	require.NoError(t, err)

	require.NoError(t, temporal.Wipe())
	require.NoError(t, temporal.Server.Start(ctx))

	again, err := temporal.NewNamespace(ctx, "fresh")
	require.NoError(t, err)
	defer again.Close()
	_, err = again.DescribeWorkflow(ctx, run.GetID(), run.GetRunID())
	assert.ErrorContains(t, err, "not found")
}
