package activities

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/baseline"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/clients"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/drain"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// ExamineCluster checks the policy, the worker's permissions, DRA and the marks on nodes.
func (c *Cluster) ExamineCluster(ctx context.Context) (contract.Examination, error) {
	access := c.checkPermissions(ctx)
	result := contract.Examination{Findings: []contract.Finding{c.checkSearchAttributes(ctx), c.checkPolicy(), access}}
	if synced := c.Kube.Ready() == nil; access.Level == contract.LevelProblem && !synced {
		return result, nil // the rest needs the cache, which cannot fill
	}
	if err := c.Kube.Sync(ctx); err != nil {
		return result, err
	}
	result.Findings = append(result.Findings, c.checkDRA(ctx))
	result.Findings = append(result.Findings, c.checkDeviceQuarantines(ctx)...)
	result.Findings = append(result.Findings, c.checkClients(ctx)...)
	result.Findings = append(result.Findings, c.checkPollers(ctx)...)
	inForce := c.holdAgainstFleet(c.Policy.Current())
	result.Findings, result.Demands = append(result.Findings, asWarnings(inForce.Findings)...), inForce.Demands
	marked, err := c.checkMarks(ctx)
	result.Findings, result.GPUNodes = contract.FitFindings(contract.MergeFindings(append(result.Findings, marked...))), c.Kube.GPUNodes()
	return result, err
}

func (c *Cluster) checkSearchAttributes(ctx context.Context) contract.Finding {
	if usable, _ := c.Search.Usable(ctx); usable {
		return contract.Finding{Check: "search", Level: contract.LevelOK, Detail: "recoveries can be found by node, pool and phase"}
	}
	return contract.Finding{
		Check: "search", Level: contract.LevelWarning, Detail: "the namespace lacks the search attributes, so the Web UI cannot filter recoveries",
		Fix: fmt.Sprintf("Add %s, %s and %s as Keyword attributes.", api.SearchNode, api.SearchPool, api.SearchPhase),
	}
}

func (c *Cluster) checkPolicy() contract.Finding {
	if problem := c.PolicyProblem.Load(); problem != nil {
		return contract.Finding{
			Check: "policy", Level: contract.LevelProblem, Detail: "the file is bad, so an earlier policy is in force: " + text.Line(*problem, 600),
			Fix: "Mend it before a worker restarts. To check it: gpu-recovery policy validate FILE",
		}
	}
	p := c.Policy.Current()
	return contract.Finding{Check: "policy", Level: contract.LevelOK, Detail: fmt.Sprintf("%d pool(s), %d rule(s)", len(p.PoolNames()), len(p.Rules))}
}

// needs is what this worker, with its policy, asks of the API server.
func (c *Cluster) needs() []kube.Need {
	needs := append(kube.Needs(), kube.HandOverNeeds(c.Policy.Current().HandOvers()...)...)
	if spec := c.Policy.Current().Defaults.Validation; spec != nil {
		needs = append(needs, kube.ValidationNeeds(cmp.Or(spec.Namespace, c.Kube.Namespace))...)
	}
	if c.ServesGateway {
		needs = append(needs, kube.GatewayNeed())
	}
	return needs
}

func (c *Cluster) checkPermissions(ctx context.Context) contract.Finding {
	finding := contract.Finding{Check: "permissions", Level: contract.LevelProblem}
	switch denied, err := c.Kube.Denied(ctx, c.needs()...); {
	case err != nil:
		finding.Detail, finding.Fix = err.Error(), "Check the worker's credentials, and that it reaches the API server."
	case len(denied) > 0:
		finding.Detail, finding.Fix = "the worker may not "+strings.Join(denied, ", "), "Add those to the role of the worker's service account."
	default:
		finding.Level, finding.Detail = contract.LevelOK, "the worker may do all that a recovery needs"
	}
	return finding
}

func (c *Cluster) checkDRA(ctx context.Context) contract.Finding {
	finding := contract.Finding{Check: "dra", Level: contract.LevelOK, Detail: "the cluster does not serve DRA, so there are no claims to wait for"}
	if c.Kube.DetectDRA(ctx) != nil || !c.Kube.ServesDRA() {
		return finding
	}
	finding.Detail = fmt.Sprintf("served, with %d ResourceSlice(s)", len(c.Kube.Slices()))
	const wholeNode = "; a quarantine takes out the whole node, not one device"
	if err := c.Kube.CheckDeviceRules(ctx); err != nil {
		if finding.Detail += wholeNode + ", since " + err.Error(); errors.Is(err, kube.ErrDeviceRulesInDoubt) {
			finding.Fix = trustRulesHint
		}
	} else if denied, _ := c.Kube.Denied(ctx, kube.DeviceRuleNeed()); len(denied) > 0 { // an error shows under permissions
		finding.Level, finding.Fix = contract.LevelWarning, "Let the worker "+strings.Join(denied, " and ")+"."
		finding.Detail += wholeNode
	} else {
		finding.Detail += "; under scope: device, a quarantine takes out one device with a DeviceTaintRule"
	}
	return finding
}

const trustRulesHint = "If the scheduler has DRADeviceTaints on, and from Kubernetes 1.35 DRADeviceTaintRules, give the worker --device-taint-rules=always."

// checkDeviceQuarantines finds those that an earlier release or setting left to rules that are no longer relied on.
func (c *Cluster) checkDeviceQuarantines(ctx context.Context) []contract.Finding {
	var nodes []string
	for _, node := range c.Kube.Nodes() {
		if quarantine := marks.ReadQuarantine(node); quarantine != nil && quarantine.DevicesOnly {
			nodes = append(nodes, node.Name)
		}
	}
	if len(nodes) == 0 || c.Kube.CheckDeviceRules(ctx) == nil {
		return nil
	}
	return []contract.Finding{{
		Check: "dra", Level: contract.LevelWarning, Nodes: nodes, Detail: "a GPU is quarantined only by a DeviceTaintRule, which may not be enforced",
		Fix: "Cordon the node until its repair. " + trustRulesHint,
	}}
}

// checkClients uses only the policy and the pods' images. Which pods hold a GPU is for `plan` to find.
func (c *Cluster) checkClients(ctx context.Context) (findings []contract.Finding) {
	defaults := c.Policy.Current().Defaults
	problem, _ := c.finalizerProblems(ctx) // an API server that fails shows under permissions
	for _, node := range c.Kube.GPUNodes() {
		job := contract.DrainJob{Owner: contract.Owner{Node: node}, PauseLabels: defaults.PauseLabels}
		snapshot, err := c.snapshot(ctx, job.Owner)
		if err != nil {
			continue
		}
		request := contract.ReviewInput{Job: job, Ladder: []gpu.PlannedMethod{{Method: api.MethodAuto}}, Declared: defaults.Clients}
		job.Clients = drain.ReviewLadder(request, snapshot, func(pod *corev1.Pod) (reason, hint string) {
			if reason, hint = problem(pod); reason != "" {
				findings = append(findings, contract.Finding{
					Check: "clients", Level: contract.LevelProblem, Nodes: []string{node}, Fix: hint,
					Detail: fmt.Sprintf("DaemonSet %s cannot be stopped for a reset: %s", clients.DaemonSet(pod), reason),
				})
			}
			return reason, hint
		}).Clients
		if baseline.Record(job, snapshot).ClientsLackToleration {
			findings = append(findings, contract.Finding{
				Check: "clients", Level: contract.LevelWarning, Nodes: []string{node}, Fix: tolerateHint,
				Detail: "paused GPU clients can come back only after the taint is off, so work may land before the last checks",
			})
		}
	}
	return findings
}

func (c *Cluster) checkMarks(ctx context.Context) ([]contract.Finding, error) {
	var findings []contract.Finding
	for _, node := range c.Kube.Nodes() {
		if marks.ReadQuarantine(node) != nil {
			findings = append(findings, contract.Finding{
				Check: "taints", Level: contract.LevelWarning, Nodes: []string{node.Name}, Detail: "quarantined",
				Fix: "See why with gpu-recovery status NODE. After the repair: gpu-recovery release NODE",
			})
		}
		left, err := c.isLeftOver(ctx, node)
		if err != nil {
			return nil, err
		}
		if left && marks.Read(node).ByHand() {
			findings = append(findings, contract.Finding{
				Check: "taints", Level: contract.LevelProblem, Nodes: []string{node.Name}, Detail: "someone has set the product's taint by hand", Fix: untaintHint,
			})
		} else if left {
			findings = append(findings, contract.Finding{
				Check: "taints", Level: contract.LevelProblem, Nodes: []string{node.Name}, Detail: "marked by a run that has closed or is unknown",
				Fix: "Its guard removes the taint once no reset can be running. If it stays, see the workflow gpu-recovery-guard-NODE.",
			})
		}
	}
	if len(findings) == 0 {
		findings = []contract.Finding{{Check: "taints", Level: contract.LevelOK, Detail: "none is left over, and no node is quarantined"}}
	}
	return findings, nil
}

func (c *Cluster) isLeftOver(ctx context.Context, node *corev1.Node) (bool, error) {
	record := marks.Read(node)
	if record == nil {
		return false, nil
	}
	open, err := temporalx.IsOwnerOpen(ctx, c.Temporal, record.Owner)
	return !open, err
}
