package activities

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

func TestOnlyAWorkerWithAGatewayNeedsTokenReviews(t *testing.T) {
	store, err := policy.Open("")
	require.NoError(t, err)

	assert.NotContains(t, (&Cluster{Policy: store}).needs(), kube.GatewayNeed())
	assert.Contains(t, (&Cluster{Policy: store, ServesGateway: true}).needs(), kube.GatewayNeed())
}
