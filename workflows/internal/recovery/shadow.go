package recovery

import (
	"encoding/json"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// Shadow is the GPURecoveryShadow workflow.
func Shadow(workflow.Context, json.RawMessage) (api.Status, error) { return api.Status{}, nil }
