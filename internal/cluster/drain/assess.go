// Package drain decides which pods leave a node, moves them within their
// budgets, and says what is still in the way.
package drain

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/dra"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// candidate is a pod to evict, with the budgets that apply to it.
type candidate struct {
	pod  *corev1.Pod
	pdbs pdbs
	// needsFinalizer is set for a client that tolerates the taint and does not have the finalizer yet.
	needsFinalizer bool
	// waited is set for a pod that was held until a time or a turn, which no other pod's refusal then delays.
	waited bool
}

// blockingPod is in the way, and is not evicted now.
type blockingPod struct {
	pod          *corev1.Pod
	reason, hint string
	// passing is set when it goes in a moment, with nobody's help.
	passing bool
}

func podBlockers(pods []blockingPod) (blockers []api.Blocker) {
	for _, b := range pods {
		blockers = append(blockers, api.Blocker{Kind: api.BlockerPod, Name: nameOf(b.pod), Reason: b.reason, Hint: b.hint})
	}
	return blockers
}

// Assessment lists what blocks the reset in one snapshot.
type Assessment struct {
	node       string
	candidates []candidate
	staying    []api.Staying
	// pods block without being evicted.
	pods []blockingPod
	// budgets have no room for what a reboot would stop.
	budgets []api.Blocker
	claims  []api.Blocker
	host    []api.Blocker
	// holding stay, but have a process among host.
	holding []blockingPod
	// heldBack is set when an eviction would be in vain for now.
	heldBack bool
	// toKeep are stopped clients that are no placeholders yet. settling is set while time alone can change a verdict.
	toKeep   []*corev1.Pod
	settling bool
	// wakeAt is the next time at which a wait ends, or zero.
	wakeAt time.Time
	// obstructed is set when the drain could not finish even if every pod went that it moves.
	obstructed bool

	// The rest is filled in by order.arrange.
	waiting []*group
	// short are the waiting pods under each budget that has no room for them, and refused those that failed a dry run.
	short   [][]candidate
	refused []blockingPod
	// misread ask for notice in words that are no duration.
	misread []blockingPod
	toTry   []*corev1.Pod
	toTell  []noticeWrite
}

// Assess judges a snapshot whose node exists.
func Assess(job contract.DrainJob, snapshot Snapshot, now time.Time) Assessment {
	a := Assessment{node: job.Owner.Node, host: slices.Clone(job.Also), heldBack: job.EvictNothing}
	holds := dra.NewMap(a.node, snapshot.Slices, job.Devices, job.Affected).Holds(snapshot.Claims)
	rules, budgets := newClassifier(job, snapshot.Node, now), indexBudgets(snapshot.Budgets)
	pods, uses := sortedPods(snapshot.Pods), usage(job, snapshot.Pods, holds)
	var staying []*corev1.Pod
	for _, pod := range pods {
		switch v := rules.classify(pod, uses(pod)); v.action {
		case stay:
			staying = append(staying, pod)
			a.staying = append(a.staying, api.Staying{Pod: nameOf(pod), Reason: v.reason})
		case makePlaceholder:
			a.toKeep = append(a.toKeep, pod)
			fallthrough
		case block, blockAll, pass, settle:
			a.settling = a.settling || v.action == settle
			// A drain for a repair has no affected GPU, and is never in vain.
			a.heldBack = a.heldBack || v.action == blockAll && len(job.Affected) > 0
			a.pods = append(a.pods, blockingPod{pod, v.reason, v.hint, v.action != block && v.action != blockAll})
		case evict:
			needsFinalizer := stopsClient(job, pod) && Tolerates(pod, marks.Run(job.Owner).Taint()) && !marks.HasFinalizer(pod)
			a.candidates = append(a.candidates, candidate{pod, budgets.pdbsOf(pod), needsFinalizer, rules.isWaitedFor(pod)})
		}
	}
	a.heldBack, a.budgets = a.heldBack && job.Force == contract.ForceNone, rebootBlockers(job, staying, budgets)
	a.obstructed = len(a.budgets)+len(job.Also) > 0 || outlastsPods(job, holds, staying, pods)
	if end := rules.waitEnds(); end.After(now) {
		a.wakeAt = end
	}
	for _, hold := range holds {
		if hold.Reserved() {
			a.claims = append(a.claims, claimBlocker(hold))
		}
	}
	if len(job.Holders) > 0 {
		names := NamesByUID(pods)
		for _, holder := range job.Holders {
			b := processBlocker(holder, names[holder.PodUID])
			a.host = append(a.host, b)
			if i := slices.IndexFunc(staying, func(pod *corev1.Pod) bool { return hostUID(pod) == holder.PodUID }); i >= 0 {
				a.holding = append(a.holding, blockingPod{pod: staying[i], reason: "its process " + holder.Command + " has the GPU open", hint: b.Hint})
			}
		}
	}
	return a
}

func sortedPods(pods []*corev1.Pod) []*corev1.Pod {
	return slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

func (a Assessment) podsLeft() int { return len(a.candidates) + len(a.pods) + len(a.waitingPods()) }

// report names everything in the way. The pacer has the reason for the pods that no budget is known to hold.
func (a Assessment) report(p *pacer) contract.Report {
	byBudget, open := a.diagnoseBudgets(p)
	others := slices.Concat(podBlockers(a.pods), podBlockers(a.refused), a.claims, a.host)
	for _, pod := range open {
		b := api.Blocker{Kind: api.BlockerPod, Name: nameOf(pod)}
		switch b.Reason, b.Hint = p.explain(pod); {
		case a.heldBack:
			b.Reason, b.Hint = "is not evicted yet, since the GPU would still be in use without it", "Deal with the other blockers, and the evictions begin."
		case p.refusal(pod) == causeMigrating:
			b.Kind = api.BlockerMigration
		case p.job.Options.DisableEviction: // it is the delete that was refused
			b.Hint = withoutOverride(b.Hint)
		}
		others = append(others, b)
	}
	for _, g := range a.waiting {
		others = append(others, api.Blocker{Kind: api.BlockerWorkload, Name: g.id.String(), Reason: g.reason, Hint: g.hint})
	}
	advise := a.advise(p)
	return blocker.NewReport(advised(append(byBudget, a.budgets...), advise), advised(others, advise), a.podsLeft())
}

// diagnoseBudgets explains each budget that allows too few evictions, and returns the pods that no budget blocks.
// What KubeVirt says of a VM counts for more than the budget that it keeps closed.
func (a Assessment) diagnoseBudgets(p *pacer) (blockers []api.Blocker, open []*corev1.Pod) {
	held := map[string][]candidate{}
	for _, c := range a.candidates {
		if c.pdbs.closed() && p.vms[c.pod.UID] == causeNone {
			held[c.pdbs.key()] = append(held[c.pdbs.key()], c)
		} else {
			open = append(open, c.pod)
		}
	}
	for _, short := range a.short {
		key := short[0].pdbs.key()
		held[key] = appendNewPods(held[key], short)
	}
	for _, pods := range held {
		blockers = append(blockers, diagnoseShort(pods, a.node)...)
	}
	return blockers, open
}

func appendNewPods(list, more []candidate) []candidate {
	for _, c := range more {
		if !slices.ContainsFunc(list, func(other candidate) bool { return other.pod == c.pod }) {
			list = append(list, c)
		}
	}
	return list
}

func claimBlocker(hold dra.Hold) api.Blocker {
	consumers := text.Map(hold.Claim.Status.ReservedFor, func(c resourcev1.ResourceClaimConsumerReference) string { return c.Resource + "/" + c.Name })
	reason := fmt.Sprintf("reserves %s for %s", hold.Device, text.List(consumers, 3))
	if hold.Presumed {
		reason += "; that device has no known PCI address, so it counts as affected"
	}
	hint := "It is released when what it is reserved for is gone. If that is gone already, check kube-controller-manager."
	if group := hold.PodGroup(); group != "" {
		reason += fmt.Sprintf("; a claim of the PodGroup %s/%s outlives its pods", hold.Claim.Namespace, group)
		hint = fmt.Sprintf("No eviction frees it. Delete the workload that owns the PodGroup, or once all its pods have ended: kubectl -n %s delete podgroups.scheduling.k8s.io %s",
			hold.Claim.Namespace, group)
	}
	return api.Blocker{Kind: api.BlockerClaim, Name: nameOf(hold.Claim), Reason: reason, Hint: hint}
}

func processBlocker(holder gpu.Holder, pod string) api.Blocker {
	b := api.Blocker{
		Kind: api.BlockerProcess, Name: fmt.Sprintf("%s (pid %d)", holder.Command, holder.PID),
		Reason: fmt.Sprintf("has %s open", holder.GPU),
		Hint:   "Stop it on the node. A service that should stop for every reset belongs in the agent's configuration.",
	}
	if holder.PodUID == "" {
		return b
	}
	b.Reason += ", in the pod " + cmp.Or(pod, "with UID "+holder.PodUID)
	b.Hint = "Delete that pod. A DaemonSet that should stop for every reset belongs in the policy's defaults.clients."
	return b
}

// NamesByUID names pods by the UID in their cgroup.
func NamesByUID(pods []*corev1.Pod) map[string]string {
	names := map[string]string{}
	for _, pod := range pods {
		names[hostUID(pod)] = nameOf(pod)
	}
	return names
}

func listPods(pods []*corev1.Pod) string {
	return text.List(text.Map(pods, (*corev1.Pod).GetName), 3)
}

// CurrentReport reports what is in the way now, and changes nothing. An empty report means drained.
func CurrentReport(job contract.DrainJob, snapshot Snapshot, now time.Time) contract.Report {
	a := Assess(job, snapshot, now)
	newReplacements(job, now).holdBack(&a, job.Owner, now)
	newOrder(job).arrange(&a, snapshot, now)
	return a.report(newPacer(job))
}
