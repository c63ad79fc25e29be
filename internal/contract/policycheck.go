package contract

import (
	"encoding/json"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// PolicyCheckWorkflow holds a policy against the live fleet.
const PolicyCheckWorkflow = "GPUPolicyCheck"

// The checks of a policy, as Finding.Check has them.
const (
	CheckSelectors = "selectors"
	CheckMethods   = "methods"
	CheckWebhooks  = "webhooks"
	CheckFaults    = "faults"
)

// PolicyCheck is the input of PolicyCheckWorkflow and of ExaminePolicy.
type PolicyCheck struct {
	// Policy is a parsed policy without its webhooks' URLs, which are secrets.
	Policy json.RawMessage `json:"policy"`
}

// Demands are what a policy asks of the agents.
type Demands struct {
	Rules []Demand `json:"rules,omitempty"`
	// OptedOut are the nodes on which no rule acts.
	OptedOut []string `json:"optedOut,omitempty"`
}

// Demand is what the rules of these names all need on a node.
type Demand struct {
	Rules []string `json:"rules"`
	// Methods is empty for the vendor's ladder.
	Methods []api.Method `json:"methods,omitempty"`
	// Vendor is set when only its GPUs have the rules' faults.
	Vendor string `json:"vendor,omitempty"`
	// GPUs are those that the rules name, when their faults name none.
	GPUs []string `json:"gpus,omitempty"`
}
