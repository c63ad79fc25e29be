package contract

// PolicyCheckWorkflow holds a policy against the live fleet.
const PolicyCheckWorkflow = "GPUPolicyCheck"
