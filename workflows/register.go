// Package workflows holds the durable code. It does no I/O, and once released
// it changes only behind workflow.GetVersion. Start with recovery.go.
// Its Go API is not stable; programs use package api.
package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
)

// Registry is a worker, a replayer or a test environment.
type Registry interface {
	RegisterWorkflowWithOptions(w any, options workflow.RegisterOptions)
}

// Register adds every workflow under its public name.
func Register(r Registry) {
	for name, function := range map[string]any{
		api.RecoveryWorkflow:       recoverGPU,
		api.PlanWorkflow:           planRecovery,
		api.ReleaseWorkflow:        releaseNode,
		api.PoolStatusWorkflow:     describePools,
		names.InspectWorkflow:      describeGPUs,
		api.RolloutWorkflow:        rollOut,
		names.FaultsWorkflow:       triageFaults,
		names.DoctorWorkflow:       examine,
		names.GuardWorkflow:        guardNode,
		names.PoolWorkflow:         runPool,
		names.NotificationWorkflow: deliverNotification,
	} {
		r.RegisterWorkflowWithOptions(function, workflow.RegisterOptions{Name: name})
	}
}
