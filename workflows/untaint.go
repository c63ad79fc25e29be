package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/event"
	"github.com/gpu-recovery/gpu-recovery/internal/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/wire"
)

// diagnosisPatience is short: the kernel log is worth having, not worth waiting for.
const diagnosisPatience = 5 * time.Second

// untaint runs on every exit, retries without limit, and returns the recovery's last error.
func (r *recovery) untaint(steered workflow.Context, cause error) error {
	ctx := uncancelled(steered)
	r.enter(ctx, api.PhaseReleasing, "")
	if r.doubt != "" {
		if cause != nil && steered.Err() == nil {
			r.doubt += "; then " + messageOf(cause)
		}
		cause = r.quarantine(ctx)
	}
	phase, _, message := r.outcome(steered, cause)
	ending := wire.Announcement{Owner: r.job.Owner, Event: kube.Event{
		Key: r.job.Owner.Run, Reason: "GPURecovery" + string(phase), Message: message, Warning: cause != nil,
	}}
	if phase == api.PhaseRecovered {
		ending.Event.Reason, ending.Notify = "GPURecovered", event.Recovered
	}
	if err := r.do(ctx, onCluster("Untaint "+r.status.Node, 0), cluster.Untaint, ending, nil); err != nil {
		return err
	}
	return cause
}

func (r *recovery) quarantine(ctx workflow.Context) error {
	input := wire.QuarantineInput{Owner: r.job.Owner, Reason: r.doubt, GPUs: r.doubted}
	// Where a device plugin hands out GPUs too, no DeviceTaintRule would stop it.
	if r.job.Options.Scope == api.ScopeDevice && len(r.job.Assigned) == 0 {
		input.Devices = r.job.Devices
	}
	var exists bool
	if err := r.do(ctx, onCluster("Quarantine", 0), cluster.Quarantine, input, &exists); err != nil {
		return err
	}
	if !exists {
		return fail(names.ErrNodeGone, "%v; %s", marks.ErrNodeGone, r.doubt)
	}
	kind := names.ErrNeedsHands
	if r.resets() {
		kind = names.ErrQuarantined
		options := onAgent(r.status.Node, "Read the kernel log", diagnosisPatience)
		if err := r.do(ctx, options, agent.ReadKernelLog, r.doubted, &r.status.KernelLog); err != nil {
			r.log(ctx).Warn("The diagnosis has no kernel lines", "error", err)
		}
	}
	return fail(kind, "Quarantined: %s. After the repair: gpu-recovery release %s", r.doubt, r.status.Node)
}
