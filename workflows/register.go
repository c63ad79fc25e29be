// Package workflows holds the durable code. It does no I/O, and once released
// it changes only behind workflow.GetVersion. Start with internal/recovery/recovery.go.
// Its Go API is not stable; programs use package api.
package workflows

import (
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/commands"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/faults"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/handover"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/pool"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/quarantine"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/record"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/recovery"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/rollout"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// Registry is a worker, a replayer or a test environment.
type Registry interface {
	RegisterWorkflowWithOptions(w any, options workflow.RegisterOptions)
}

// Interceptors are what the workflows need of whatever runs or replays them.
func Interceptors() []interceptor.WorkerInterceptor {
	return []interceptor.WorkerInterceptor{&step.SignalOrder{}}
}

var desk commands.Desk

// AnswerWith gives the desk's queries their answers. A worker calls it before it polls; a replay needs none.
func AnswerWith(answer func(query string, question contract.Question) contract.Answer) {
	desk.Answer = answer
}

// Register adds every workflow under its public name.
func Register(r Registry) {
	for name, function := range map[string]any{
		api.RecoveryWorkflow:          recovery.Workflow,
		api.ShadowWorkflow:            recovery.Shadow,
		contract.PolicyCheckWorkflow:  commands.CheckPolicy,
		api.PlanWorkflow:              recovery.Plan,
		api.ReleaseWorkflow:           commands.Release,
		api.QuarantineWorkflow:        commands.Quarantine,
		api.StatusWorkflow:            commands.Status,
		contract.EvidenceWorkflow:     commands.Evidence,
		api.PoolStatusWorkflow:        commands.PoolStatus,
		contract.InspectWorkflow:      commands.Inspect,
		api.RolloutWorkflow:           rollout.Workflow,
		api.RolloutPlanWorkflow:       rollout.Plan,
		contract.FaultsWorkflow:       faults.Workflow,
		contract.DeskWorkflow:         desk.Workflow,
		contract.DoctorWorkflow:       commands.Doctor,
		contract.GuardWorkflow:        recovery.Guard,
		contract.PauseAllWorkflow:     pool.PauseAll,
		contract.PoolWorkflow:         pool.Workflow,
		contract.QuarantineWorkflow:   quarantine.Workflow,
		contract.HandOverWorkflow:     handover.Workflow,
		contract.RecordWorkflow:       record.Workflow,
		contract.RecorderWorkflow:     record.Recorder,
		contract.IdentifyWorkflow:     record.Identify,
		contract.NotificationWorkflow: commands.Notify,
	} {
		r.RegisterWorkflowWithOptions(function, workflow.RegisterOptions{Name: name})
	}
}
