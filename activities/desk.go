package activities

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/temporal"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/rollout"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// answerTimeout ends before the 10 s that Temporal's SDK gives a query, so that the asker learns the cause.
const answerTimeout = 8 * time.Second

// Answer answers one of the desk's queries, and changes nothing. As a method it would be registered as an activity.
func Answer(ctx context.Context, c *Cluster, query string, question contract.Question) (answer contract.Answer) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	value, err := c.lookUp(ctx, query, question)
	if err == nil {
		answer.Value, err = json.Marshal(value)
	}
	if cause, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		answer.Error = cause.Message()
	} else if err != nil {
		answer.Error = err.Error()
	}
	answer.Late = ctx.Err() != nil && question.Node == "" // one node's state depends on no other worker
	return answer
}

func (c *Cluster) lookUp(ctx context.Context, query string, question contract.Question) (any, error) {
	switch query {
	case contract.QueryFleet:
		if question.Node == "" {
			return c.DescribeFleet(ctx, question.After)
		}
		node, err := request.NodeName(question.Node)
		if err != nil {
			return nil, err
		}
		return c.DescribeState(ctx, node)
	case contract.QueryPools:
		return c.DescribePools(ctx, question.Pool)
	case contract.QueryPoolNames:
		return c.Policy.Current().PoolNames(), nil
	case contract.QueryNodeNames:
		return c.namesOfNodes(ctx, question.Selector)
	case contract.QueryPolicy:
		return c.policyInForce()
	case contract.QueryPolicyCheck:
		return c.checkWithoutAgents(ctx, question.Check)
	case contract.QueryRolloutPlan:
		clean, err := rollout.Clean(question.Rollout)
		if err != nil {
			return nil, err
		}
		return c.PlanRollout(ctx, clean)
	}
	return struct{}{}, nil
}

func (c *Cluster) namesOfNodes(ctx context.Context, selector string) ([]string, error) {
	wanted, err := labels.Parse(selector)
	if err != nil {
		return nil, fmt.Errorf("%.64q is not a label selector: %w", selector, err)
	}
	if err := c.Kube.Sync(ctx); err != nil {
		return nil, classifyError(err)
	}
	names := []string{}
	for _, node := range c.Kube.Nodes() {
		if wanted.Matches(labels.Set(node.Labels)) {
			names = append(names, node.Name)
		}
	}
	slices.Sort(names)
	return names, nil
}

func (c *Cluster) policyInForce() (inForce contract.PolicyInForce, err error) {
	inForce.File = c.Policy.Path()
	if problem := c.PolicyProblem.Load(); problem != nil {
		inForce.Problem = text.Line(policy.RedactProblem(*problem), 500)
	}
	inForce.Policy, err = json.Marshal(c.Policy.Current().Redacted())
	return inForce, err
}
