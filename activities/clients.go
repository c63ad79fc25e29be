package activities

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/clients"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// ReviewHolders says what would still hold the GPUs after a drain, and changes nothing.
func (c *Cluster) ReviewHolders(ctx context.Context, request contract.ReviewInput) (contract.Review, error) {
	snapshot, err := c.snapshot(ctx, request.Job.Owner)
	if err == nil && !snapshot.HasPodsOf(request.Job.Holders) { // the cache is behind the agent
		snapshot.Pods, err = c.Kube.LivePodsOn(ctx, request.Job.Owner.Node)
	}
	if err != nil {
		return contract.Review{}, err
	}
	problem, failure := c.finalizerProblems(ctx)
	return drain.ReviewLadder(request, snapshot, problem), failure()
}

// finalizerProblems asks the API server once for each DaemonSet. failure returns the errors met in that.
func (c *Cluster) finalizerProblems(ctx context.Context) (problem drain.FinalizerProblem, failure func() error) {
	type answer struct{ reason, hint string }
	answers := map[string]answer{}
	var errs []error
	return func(pod *corev1.Pod) (string, string) {
		a, asked := answers[clients.DaemonSet(pod)]
		if !asked && !inShadow(ctx) {
			var err error
			a.reason, a.hint, err = c.Kube.FinalizerProblem(ctx, pod)
			answers[clients.DaemonSet(pod)], errs = a, append(errs, err)
		}
		return a.reason, a.hint
	}, func() error { return errors.Join(errs...) }
}

// ListSpared returns the UIDs of the pods whose processes do not hold up a reboot.
func (c *Cluster) ListSpared(ctx context.Context, job contract.DrainJob) ([]string, error) {
	snapshot, err := c.snapshot(ctx, job.Owner)
	return drain.Spared(job, snapshot), err
}

// PauseClients pauses the node labels that place GPU clients, and records the other clients as stopped. The drain then evicts those.
func (c *Cluster) PauseClients(ctx context.Context, in contract.PauseInput) error {
	var paused []string
	err := c.whenNoUpgrade(ctx, in.Owner, func(drain.Snapshot) error {
		return c.updateUnlessUpgrading(ctx, in.Owner, func(node *corev1.Node) error {
			// Checked within the write, so that a late one cannot land after the untaint.
			if err := marks.Run(in.Owner).Check(node); err != nil {
				return err
			}
			paused = marks.Pausable(node, in.Labels)
			marks.Run(in.Owner).Pause(node, in.Labels)
			marks.Run(in.Owner).Stop(node, in.DaemonSets)
			return nil
		})
	})
	if list := strings.Join(paused, ", "); err == nil && list != "" {
		c.announceAsync(ctx, in.Owner, list, "GPUClientsPaused", "Paused the labels "+list)
	}
	if list := strings.Join(in.DaemonSets, ", "); err == nil && list != "" {
		c.announceAsync(ctx, in.Owner, list, "GPUClientsPaused", "Stopping the pods of the DaemonSets "+list)
	}
	return classifyError(err)
}

// ResumeClients restores the paused labels, and lets the stopped clients return.
func (c *Cluster) ResumeClients(ctx context.Context, in contract.ResumeInput) error {
	err := c.updateNode(ctx, in.Owner, func(node *corev1.Node) error {
		marks.Run(in.Owner).Resume(node)
		if in.Untaint {
			marks.Run(in.Owner).Untaint(node)
		}
		return nil
	})
	if err == nil {
		_, err = c.Kube.RemoveFinalizers(ctx, c.Kube.PodsWithFinalizer(in.Owner.Node))
	}
	return classifyError(err)
}

// RestartClients evicts the pods that published the GPUs' old DRM nodes, and returns once they are gone.
func (c *Cluster) RestartClients(ctx context.Context, in contract.BaselineInput) error {
	job := in.Job
	snapshot, err := c.snapshot(ctx, job.Owner)
	if err != nil {
		return err
	}
	for _, pod := range snapshot.Pods {
		if slices.Contains(in.Before.Publishers, clients.DaemonSet(pod)) {
			job.Restart = append(job.Restart, pod.UID)
		}
	}
	if len(job.Restart) == 0 {
		return nil
	}
	job.Force = min(job.Force, contract.ForceDelete) // no check means anything until they are gone
	list := strings.Join(in.Before.Publishers, ", ")
	c.announceAsync(ctx, job.Owner, list, "GPUClientsRestarted", "The reset changed the DRM nodes of "+listGPUs(job)+". Restarting the pods of "+list)
	limited, cancel := context.WithTimeout(ctx, in.Timeout)
	defer cancel()
	if _, err = c.drain(limited, job, drain.Terminated); err == nil || limited.Err() == nil || ctx.Err() != nil {
		return err
	}
	report, err := c.LookAtDrain(ctx, job)
	if err != nil {
		return err
	}
	return nonRetryable(api.ErrorFailed, "the pods that published the old DRM nodes did not stop within %s. %s", text.Duration(in.Timeout), blocker.Sentence(report.Blockers))
}
