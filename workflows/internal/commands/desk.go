package commands

import (
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// Desk lets a client that may start no workflow ask a worker.
type Desk struct {
	// Answer may block: a query leaves no history, so it is never replayed, and no deadlock detector times it.
	Answer func(query string, question contract.Question) contract.Answer
}

// Workflow ends at once. Temporal passes the queries of a closed workflow to any worker, side by side,
// where those of an open one would wait in line for the worker that has it cached, alive or not.
func (d *Desk) Workflow(ctx workflow.Context) error {
	for _, query := range []string{
		contract.QueryPing, contract.QueryFleet, contract.QueryPools, contract.QueryPoolNames, contract.QueryNodeNames, contract.QueryPolicy,
		contract.QueryRolloutPlan, contract.QueryPolicyCheck,
	} {
		err := workflow.SetQueryHandler(ctx, query, func(question contract.Question) (contract.Answer, error) { return d.Answer(query, question), nil })
		if err != nil {
			return err
		}
	}
	return nil
}
