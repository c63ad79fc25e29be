package activities

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/workload"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/pool"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
)

// InspectNode records the node's UID, and resolves the request against the policy.
func (c *Cluster) InspectNode(ctx context.Context, r api.Request) (contract.Settings, error) {
	if err := c.Kube.DetectDRA(ctx); err != nil {
		return contract.Settings{}, classifyError(err)
	}
	if err := c.Kube.Sync(ctx); err != nil {
		return contract.Settings{}, classifyError(err)
	}
	node, err := c.findNode(ctx, r.Node)
	if err == nil {
		err = refuseLeaving(node)
	}
	if err != nil {
		return contract.Settings{}, err
	}
	p := c.Policy.Current()
	rule, known := p.Rule(r.Rule)
	if r.Rule != "" && !known {
		return contract.Settings{}, nonRetryable(api.ErrorBadInput, "rule: the policy has no rule %.64q", r.Rule)
	}
	options, err := request.ResolveDrain(p.Defaults.Drain, rule.Drain, r.Drain)
	if err != nil {
		return contract.Settings{}, nonRetryable(api.ErrorBadInput, "%v", err)
	}
	if spec := p.Defaults.Validation; spec != nil && rule.Action != contract.ActionQuarantine && !inShadow(ctx) {
		if err := c.tryValidation(ctx, contract.ValidationInput{Owner: contract.Owner{Node: node.Name}, Spec: *spec}); err != nil {
			return contract.Settings{}, err
		}
	}
	searchable, err := c.Search.Usable(ctx)
	settings := contract.Settings{
		NodeUID: node.UID, Pool: p.PoolOf(node.Labels).Name, Drain: options,
		Defaults: p.Defaults, Rule: rule, Approval: p.Approval, Searchable: searchable, Busy: marks.Read(node) != nil,
	}
	settings.Work = c.estimateWork(ctx, r, settings)
	return settings, err
}

// tryValidation keeps a Job that cannot start from coming to light only after the drain.
func (c *Cluster) tryValidation(ctx context.Context, v contract.ValidationInput) error {
	err := c.Kube.TryValidation(ctx, v)
	if err == nil {
		if err = c.Kube.TryValidationPod(ctx, v); drain.IsRBAC(err) {
			return nil // a role from an earlier release covers only the Job, and doctor says so
		}
	}
	if kube.IsQuotaBusy(err) {
		return nil // it may well have room after the drain
	}
	if isRejection(err) {
		return nonRetryable(api.ErrorRefused, "%v", err)
	}
	return classifyError(err)
}

func (c *Cluster) findNode(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := c.Kube.FindNode(ctx, name)
	if err == nil && node == nil {
		return nil, nonRetryable(api.ErrorBadInput, "node: %s was not found", name)
	}
	return node, classifyError(err)
}

func isRejection(err error) bool {
	return apierrors.IsForbidden(err) && !drain.IsRBAC(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err)
}

// NamePods returns the names of a node's pods, by the UIDs that the host knows them by.
func (c *Cluster) NamePods(ctx context.Context, node string) (map[string]string, error) {
	if _, err := c.findNode(ctx, node); err != nil {
		return nil, err
	}
	snapshot, err := c.snapshot(ctx, contract.Owner{Node: node})
	return drain.NamesByUID(snapshot.Pods), err
}

// PlanDrain says what the job would do now, and changes nothing.
func (c *Cluster) PlanDrain(ctx context.Context, job contract.DrainJob) (api.Plan, error) {
	snapshot, err := c.snapshot(ctx, job.Owner)
	if err != nil {
		return api.Plan{}, err
	}
	now := c.Clock.Now()
	plan, leaving := drain.Plan(job, snapshot, now), drain.Leaving(job, snapshot, now)
	plan.Work = c.workOf(leaving, c.Policy.Current().Defaults.TeamLabels, maxPlanWorkloads)
	if job.Options.WaitAtMost > 0 {
		job.Options.WaitFor = "" // those pods are evicted too in the end
	}
	evicted := drain.Plan(job, snapshot, now).Evict
	for _, pod := range leaving {
		if slices.Contains(evicted, pod.Namespace+"/"+pod.Name) {
			plan.Warnings = append(plan.Warnings, workload.Losses(pod)...)
		}
	}
	if other := marks.Read(snapshot.Node); other != nil {
		plan.Blockers = slices.Insert(plan.Blockers, 0, pool.NodeBusy(job.Owner.Node, cmp.Or(other.WorkflowID, other.Run)))
	}
	return plan, nil
}

func (c *Cluster) snapshot(ctx context.Context, owner contract.Owner) (drain.Snapshot, error) {
	view, err := c.view(ctx, owner.Node)
	if err != nil {
		return drain.Snapshot{}, classifyError(err)
	}
	defer view.Close()
	snapshot := view.Cached()
	if !marks.Run(owner).Is(snapshot.Node) {
		return snapshot, classifyError(fmt.Errorf("%s: %w", owner.Node, contract.ErrNodeGone))
	}
	return snapshot, nil
}
