package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/clients"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/dra"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

// FinalizerProblem says why a client that tolerates the taint would return at once, and what helps. Both are empty if it would not.
type FinalizerProblem func(*corev1.Pod) (reason, hint string)

// HasPodsOf reports whether the snapshot has the pod of every holder that is in one.
func (s Snapshot) HasPodsOf(holders []gpu.Holder) bool {
	return !slices.ContainsFunc(holders, func(h gpu.Holder) bool {
		return h.PodUID != "" && !slices.ContainsFunc(s.Pods, func(pod *corev1.Pod) bool { return hostUID(pod) == h.PodUID })
	})
}

// ReviewLadder finds, for each method, what becomes of the holders and clients that a drain leaves.
func ReviewLadder(request contract.ReviewInput, snapshot Snapshot, problem FinalizerProblem) contract.Review {
	review, job := contract.Review{Awaited: map[api.Method][]gpu.Holder{}}, request.Job
	job.Tolerating = Tolerating(job.Owner, snapshot.Pods)
	var left []api.Method
	for _, planned := range request.Ladder {
		aimed := job.AimedAt(planned)
		found := methodReview{job: aimed, method: planned.Method, declared: request.Declared, problem: problem}
		if planned.Method != api.MethodReflash {
			found.review(snapshot)
		}
		if len(found.obstacles) > 0 {
			review.RuledOut, review.Obstacles = append(review.RuledOut, planned.Method), appendNew(review.Obstacles, found.obstacles...)
			continue
		}
		job, left, review.Clients = aimed, append(left, planned.Method), appendNew(review.Clients, found.clients...)
		if len(found.awaited) > 0 {
			review.Awaited[planned.Method] = found.awaited
		}
	}
	// A missing line in the policy must not turn a request for a reset into a reboot.
	review.Refused = len(left) == 0 || left[0] == api.MethodReboot && request.Ladder[0].Method != api.MethodReboot && !request.RebootNamed
	return review
}

type methodReview struct {
	job      contract.DrainJob
	method   api.Method
	declared []contract.DeclaredClient
	problem  FinalizerProblem

	clients   []contract.Client
	awaited   []gpu.Holder
	obstacles []api.Blocker
}

func (r *methodReview) review(snapshot Snapshot) {
	byPod := map[string][]gpu.Holder{}
	for _, holder := range r.job.Holders {
		if slices.Contains(r.job.Affected, holder.GPU) {
			byPod[holder.PodUID] = append(byPod[holder.PodUID], holder)
		}
	}
	holds := dra.NewMap(r.job.Owner.Node, snapshot.Slices, r.job.Devices, r.job.Affected).Holds(snapshot.Claims)
	rules, uses := newClassifier(r.job, snapshot.Node, time.Time{}), usage(r.job, snapshot.Pods, holds)
	// A process of no pod and no service may yet go with a pod. A gang is not staked on that.
	movesGang := slices.ContainsFunc(snapshot.Pods, func(pod *corev1.Pod) bool { return isInGang(pod) && rules.classify(pod, uses(pod)).action != stay })
	r.awaited = slices.DeleteFunc(byPod[""], func(h gpu.Holder) bool { return !outlastsDrain(h.Service) && (!movesGang || h.Service != "") })
	for _, pod := range sortedPods(snapshot.Pods) {
		holders := byPod[hostUID(pod)]
		switch {
		case isFinished(pod), ClientLabel(pod, r.job.PauseLabels) != "":
		case isDaemon(pod), isMirror(pod):
			r.reviewDaemon(pod, holders, uses(pod))
		case pod.DeletionTimestamp == nil && rules.classify(pod, uses(pod)).action == stay:
			r.awaited = append(r.awaited, holders...)
		}
	}
}

// reviewDaemon judges a pod that would come straight back if it were evicted.
func (r *methodReview) reviewDaemon(pod *corev1.Pod, holders []gpu.Holder, usesGPU bool) {
	affected := gpu.Select(r.job.Devices, r.job.Affected)
	kind, isClient := clients.Declared(pod, r.declared)
	if !isClient && !usesGPU && !asksPluginForGPU(pod) {
		kind, isClient = clients.Known(pod, affected, holders)
	}
	holds := len(holders) > 0
	switch {
	case r.method == api.MethodReboot && !usesGPU:
	case isExempt(pod):
		if holds {
			r.rulesOut(pod, holders, "it is exempt by label", "Remove its label "+api.LabelExempt+".")
		}
	case isClient && (holds || kind.MustStop(affected)):
		var reason, hint string
		if Tolerates(pod, marks.Run(r.job.Owner).Taint()) {
			reason, hint = r.problem(pod)
		}
		if reason == "" {
			r.clients = appendNew(r.clients, contract.Client{DaemonSet: clients.DaemonSet(pod), DRADriver: kind.DRADriver, UsesGPU: usesGPU})
		} else if holds {
			r.rulesOut(pod, holders, reason, hint)
		}
	case usesGPU, !holds: // the drain names a pod that was given the GPU, and evicts nothing while it is there
	case isMirror(pod):
		r.rulesOut(pod, holders, "a static pod cannot be stopped through the API", "Move its manifest out of the kubelet's folder.")
	default:
		r.rulesOut(pod, holders, "it is not a known GPU client", declareHint(pod))
	}
}

func (r *methodReview) rulesOut(pod *corev1.Pod, holders []gpu.Holder, why, hint string) {
	reason := fmt.Sprintf("has a GPU open (%s), and would stay: %s", holders[0].Command, why)
	r.obstacles = append(r.obstacles, api.Blocker{Kind: api.BlockerPod, Name: nameOf(pod), Reason: reason, Hint: hint})
}

func declareHint(pod *corev1.Pod) string {
	return fmt.Sprintf("If it may be stopped for a reset, add {daemonSet: %s} to the policy's defaults.clients.", clients.DaemonSet(pod))
}

// podServices run processes on behalf of pods, which end with them. nvidia-vgpu-mgr has one for each virtual machine.
var podServices = []string{"containerd", "crio", "docker", "kubelet", "k3s", "k3s-agent", "rke2-agent", "rke2-server", "nvidia-vgpu-mgr"}

func outlastsDrain(service string) bool {
	return service != "" && !slices.Contains(podServices, strings.TrimSuffix(service, ".service"))
}

// Spared returns the UIDs, as the host knows them, of the DaemonSet and static pods that were given
// no GPU. What they have open does not hold up a reboot.
func Spared(job contract.DrainJob, snapshot Snapshot) []string {
	holds := dra.NewMap(job.Owner.Node, snapshot.Slices, job.Devices, job.Affected).Holds(snapshot.Claims)
	var uids []string
	for _, pod := range sortedPods(snapshot.Pods) {
		if (isDaemon(pod) || isMirror(pod)) && !usesAffectedGPU(job, pod, holds) {
			uids = append(uids, hostUID(pod))
		}
	}
	return uids
}

// hostUID is the UID in a pod's cgroup. A static pod runs under its hash, not its mirror's UID.
func hostUID(pod *corev1.Pod) string {
	return cmp.Or(pod.Annotations[corev1.MirrorPodAnnotationKey], string(pod.UID))
}

func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
