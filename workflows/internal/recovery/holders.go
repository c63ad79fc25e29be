package recovery

import (
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// agentLate is when an agent that has not taken its step is shown as the blocker.
const agentLate = 10 * time.Second

// hostState is what was last heard from the agent: the holders, or a blocker that says that it does not answer.
type hostState struct {
	holders    []gpu.Holder
	unanswered []api.Blocker
}

// awaitHolders waits until no host process has an affected GPU open. No force overrides it.
func (d *drainer) awaitHolders(ctx workflow.Context) error {
	return d.awaitHost(ctx, func(gpu.Holder) bool { return true }, nil)
}

// awaitStayingHolders waits, before any eviction, for the pods and services that no eviction would end.
func (d *drainer) awaitStayingHolders(ctx workflow.Context) error {
	if d.review == nil || len(d.review.Awaited[d.method]) == 0 {
		return nil
	}
	stays := func(h gpu.Holder) bool {
		return slices.ContainsFunc(d.review.Awaited[d.method], func(o gpu.Holder) bool { return o.PodUID == h.PodUID && o.Service == h.Service })
	}
	var leaving []string
	for _, holder := range d.review.holders {
		if !stays(holder) && holder.PodUID != "" {
			leaving = append(leaving, holder.PodUID)
		}
	}
	d.job.EvictNothing = true
	defer func() { d.job.EvictNothing = false }()
	return d.awaitHost(ctx, stays, leaving)
}

// awaitHost waits until no holder that counts is left. The processes of the ignored pods are not even shown.
func (d *drainer) awaitHost(ctx workflow.Context, counts func(gpu.Holder) bool, ignoredPods []string) error {
	defer d.endSteps(ctx)
	began := workflow.Now(ctx)
	var known hostState
	for changes := 0; ; changes++ {
		if err := d.listSpared(ctx); err != nil {
			return err
		}
		holders, err := d.watchHolders(ctx, known, contract.HoldersInput{
			GPUs: d.job.Affected, Known: known.holders, Spared: slices.Concat(d.spared, ignoredPods),
			// Each change costs about three times the history of one progress report.
			Quiet: blocker.Earliest(3*changes) - workflow.Now(ctx).Sub(began),
		})
		switch known = (hostState{holders: holders}); {
		case step.IsUnanswered(err):
			known.unanswered = []api.Blocker{{
				Kind: api.BlockerAgent, Name: d.owner.Node, Reason: "does not answer on task queue " + contract.NodeQueue(d.owner.Node),
				Hint: "Check the agent's pod on the node. The recovery goes on when it is back.",
			}}
		case err != nil || !slices.ContainsFunc(holders, counts):
			return err
		}
	}
}

// listSpared is asked anew for each look at the host, since a DaemonSet's pod may have been replaced.
func (d *drainer) listSpared(ctx workflow.Context) error {
	const summary = "List the pods that do not hold up a reboot"
	if d.spared = nil; d.review == nil || d.method != api.MethodReboot || step.TryLocal(ctx, summary, step.Cluster.ListSpared, d.job, &d.spared) {
		return nil
	}
	return step.Start(ctx, step.OnCluster(summary, step.ClusterTimeout), step.Cluster.ListSpared, d.job).Get(ctx, &d.spared)
}

// watchHolders has the agent wait until the holders differ from those known.
func (d *drainer) watchHolders(ctx workflow.Context, known hostState, input contract.HoldersInput) (holders []gpu.Holder, err error) {
	ctx, cancel := workflow.WithCancel(ctx)
	defer d.muteSteps()
	defer cancel()
	watch := d.findingHolders
	if d.findingHolders = nil; watch == nil {
		watch = d.start(ctx, d.holdersOptions(known), step.Agent.AwaitHolders, input)
	}
	if len(known.holders)+len(known.unanswered) == 0 {
		err = d.await(ctx, watch.IsReady)
	} else {
		err = d.keepDrained(ctx, known, watch)
	}
	if err == nil {
		err = watch.Get(ctx, &holders)
	}
	return holders, err
}

func (d *drainer) holdersOptions(known hostState) workflow.ActivityOptions {
	options := step.OnAgent(d.owner.Node, "Wait until no process holds "+listGPUs(d.job.Affected), 0)
	if known.unanswered == nil {
		options.ScheduleToStartTimeout = agentLate
	}
	return options
}

// keepDrained runs beside a long watch. It reports the holders with their pods, evicts
// pods that arrive late, and notices if the taint or the node goes.
func (d *drainer) keepDrained(ctx workflow.Context, known hostState, watch workflow.Future) error {
	for !watch.IsReady() {
		job := d.job
		job.Holders, job.Also = known.holders, known.unanswered
		keepCtx, cancel := workflow.WithCancel(ctx)
		keep := d.start(keepCtx, step.Quiet("Keep the node drained"), step.Cluster.KeepDrained, job)
		err := d.await(ctx, func() bool { return watch.IsReady() || keep.IsReady() || d.job.Force != job.Force })
		if err == nil && keep.IsReady() {
			err = keep.Get(ctx, nil)
		}
		if cancel(); err != nil {
			return err
		}
	}
	return nil
}
