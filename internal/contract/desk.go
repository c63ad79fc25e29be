package contract

import (
	"encoding/json"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// The desk is the workflow through which a client that may only read Temporal asks a worker.
const (
	DeskWorkflow = "GPUDesk"
	DeskID       = "gpu-recovery-desk"
)

// The desk's queries. Each takes a Question and returns an Answer, whose value is named here.
const (
	// QueryPing has no value.
	QueryPing = "ping"
	// QueryFleet has an api.Fleet, as api.StatusWorkflow does.
	QueryFleet = "fleet"
	// QueryPools has a list of api.PoolStatus, as api.PoolStatusWorkflow does.
	QueryPools = "pools"
	// QueryPoolNames has the names of the policy's pools.
	QueryPoolNames = "pool-names"
	// QueryNodeNames has the names of the managed nodes that match the selector.
	QueryNodeNames = "node-names"
	// QueryPolicy has a PolicyInForce.
	QueryPolicy = "policy"
	// QueryRolloutPlan has an api.RolloutPlan, as api.RolloutPlanWorkflow does.
	QueryRolloutPlan = "rollout-plan"
	// QueryPolicyCheck has the findings that need no agent, and a warning if others do.
	QueryPolicyCheck = "policy-check"
)

// Question narrows one of the desk's queries.
type Question struct {
	Node     string      `json:"node,omitempty"`
	After    string      `json:"after,omitempty"`
	Pool     string      `json:"pool,omitempty"`
	Selector string      `json:"selector,omitempty"`
	Rollout  api.Rollout `json:"rollout,omitzero"`
	Check    PolicyCheck `json:"check,omitzero"`
}

// Answer carries its own error, so that a query which fails means a worker that does not know it.
type Answer struct {
	Value json.RawMessage `json:"value,omitempty"`
	Error string          `json:"error,omitempty"`
	// Late is set when the worker ran out of time, as when the pools wait for another that has just died. Asking again may give more.
	Late bool `json:"late,omitempty"`
}

// PolicyInForce is a worker's policy, without its secrets.
type PolicyInForce struct {
	Policy json.RawMessage `json:"policy"`
	// File is empty for a worker that has none.
	File string `json:"file,omitempty"`
	// Problem says what is wrong with the file, while the last good policy stands in for it.
	Problem string `json:"problem,omitempty"`
}
