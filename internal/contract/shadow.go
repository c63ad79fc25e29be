package contract

import "github.com/gpu-recovery/gpu-recovery/api"

// MetricShadowRuns counts shadow runs, which no other metric does.
const MetricShadowRuns = "gpu_recovery_shadow_runs"

// ShadowInput is the input of a shadow run: the request that the rule would have made.
type ShadowInput struct {
	api.Request
	// OverLimit is set when the rule would have quarantined the node instead.
	OverLimit bool `json:"overLimit,omitempty"`
	Fence     bool `json:"fence,omitempty"`
}
