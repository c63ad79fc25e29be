package drain

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/dra"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/workload"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// isInGang leaves out a VM's pod, whose eviction moves it and restarts nothing.
func isInGang(pod *corev1.Pod) bool { return workload.Of(pod).Gang && !isVM(pod) && !isDaemon(pod) }

// arrangeGangs lets the gangs go, or gives them notice, once nothing else could keep the drain from finishing.
func (o *order) arrangeGangs(a *Assessment, gangs []*group, now time.Time) {
	var all []candidate
	for _, g := range gangs {
		all = append(all, g.here...)
	}
	if !o.job.Options.DisableEviction {
		a.short = shortBudgets(append(a.waitingPods(), all...))
	}
	const last = "is a gang, so its pods here (%s) go last, once nothing else blocks"
	hint := "Deal with the other blockers, or override: gpu-recovery force " + a.node
	if len(o.job.Holders) > 0 { // force would stop the gang, and the process would still block
		hint = "Deal with the other blockers"
	}
	wait := func(g *group) { a.hold(g, fmt.Sprintf(last, listCandidates(g.here)), hint) }
	noticeRuns := len(a.waiting) > 0 || slices.ContainsFunc(gangs, func(g *group) bool { return g.awaitsNotice(now) })
	var free []*group
	for _, g := range gangs {
		if a.blocks(g) || noticeRuns && g.notice == 0 {
			wait(g)
		} else {
			free = append(free, g)
		}
	}
	acts := slices.ContainsFunc(free, func(g *group) bool { return !now.Before(g.at) && !a.hasLostPod(g) })
	passed := !acts || o.passTrials(a, all, now)
	for _, g := range free {
		switch {
		case !passed && !now.Before(g.at):
			wait(g)
		case g.awaitsNotice(now):
			o.giveNotice(a, g, now)
		default:
			a.release(g)
		}
	}
}

// blocks reports whether anything but a notice stands between the gang's eviction and the end of the drain.
// A gang that is losing a pod here is not kept whole for its own budget's sake, nor for that pod's unless it is stuck.
func (a Assessment) blocks(g *group) bool {
	isOwn := func(pod *corev1.Pod) bool { return workload.Of(pod) == g.id }
	return a.obstructed || len(a.candidates) > 0 ||
		slices.ContainsFunc(a.pods, func(b blockingPod) bool {
			return b.pod.DeletionTimestamp == nil || !b.passing || !isOwn(b.pod) && !isInGang(b.pod)
		}) ||
		slices.ContainsFunc(slices.Concat(a.short...), func(c candidate) bool { return !isOwn(c.pod) || !a.hasLostPod(g) })
}

func (a Assessment) hasLostPod(g *group) bool {
	return slices.ContainsFunc(a.pods, func(b blockingPod) bool { return b.pod.DeletionTimestamp != nil && workload.Of(b.pod) == g.id })
}

// shortBudgets returns the pods under each budget that is closed, or has no room for all of the gangs' pods at once.
func shortBudgets(pods []candidate) (short [][]candidate) {
	under, needed := map[string][]candidate{}, map[string]int{}
	for _, c := range pods {
		if key := c.pdbs.key(); key != "" {
			if under[key] = append(under[key], c); isInGang(c.pod) {
				needed[key]++
			}
		}
	}
	for key, held := range under {
		if held[0].pdbs.allows() < max(1, needed[key]) {
			short = append(short, held)
		}
	}
	return short
}

// diagnoseShort explains one entry of shortBudgets.
func diagnoseShort(held []candidate, node string) []api.Blocker {
	budget := held[0].pdbs
	if budget.closed() {
		return budget.diagnose(podsOf(held), node)
	}
	return []api.Blocker{{
		Kind: api.BlockerBudget, Name: budget.key(),
		Reason: fmt.Sprintf("allows %d disruption(s), but a gang's pods go together; holds %s", budget.allows(), listCandidates(held)),
		Hint:   fmt.Sprintf("Let it allow %d, or override: gpu-recovery force %s", len(held), node),
	}}
}

// passTrials reports whether a dry run of each eviction has just passed. A refusal is asked about again as rarely as a real one.
func (o *order) passTrials(a *Assessment, pods []candidate, now time.Time) bool {
	var stale, again []*corev1.Pod
	for _, c := range pods {
		trial, due := o.trials[c.pod.UID], askAgain
		if why := causeOf(trial.err); why != causeNone {
			reason, hint := why.explain(trial.err, a.node)
			a.refused, a.obstructed = append(a.refused, blockingPod{pod: c.pod, reason: "in a dry run, " + reason, hint: hint}), true
			if why == causeAdmission {
				due = throttle
			}
			if next := trial.at.Add(max(due, retryAfter(trial.err))); now.Before(next) {
				a.wakeAt = sooner(a.wakeAt, next)
			} else {
				again = append(again, c.pod)
			}
		} else if !now.Before(trial.at.Add(due)) {
			stale = append(stale, c.pod)
		}
	}
	if a.toTry = stale; len(a.refused) > 0 {
		a.toTry = again
	}
	return len(stale)+len(a.refused) == 0
}

// outlastsPods reports whether a claim or a process would still hold a GPU once the drain had moved all that it can.
func outlastsPods(job contract.DrainJob, holds []dra.Hold, staying []*corev1.Pod, all []*corev1.Pod) bool {
	if len(holds)+len(job.Holders) == 0 || len(job.Affected) == 0 {
		return false
	}
	goes := map[string]bool{}
	for _, pod := range all {
		goes[string(pod.UID)] = true
	}
	for _, pod := range staying {
		goes[string(pod.UID)] = !isExempt(pod) && (stopsClient(job, pod) || ClientLabel(pod, job.PauseLabels) != "")
	}
	return slices.ContainsFunc(holds, func(h dra.Hold) bool {
		return slices.ContainsFunc(h.Claim.Status.ReservedFor, func(c resourcev1.ResourceClaimConsumerReference) bool { return !goes[string(c.UID)] })
	}) || slices.ContainsFunc(job.Holders, func(h gpu.Holder) bool {
		return !goes[h.PodUID] && (h.PodUID != "" || h.Service == "" || outlastsDrain(h.Service))
	})
}

func podsOf(candidates []candidate) (pods []*corev1.Pod) {
	for _, c := range candidates {
		pods = append(pods, c.pod)
	}
	return pods
}

func listCandidates(candidates []candidate) string {
	return text.List(text.Map(candidates, func(c candidate) string { return c.pod.Name }), 3)
}
