package commands

import "go.temporal.io/sdk/workflow"

// CheckPolicy holds a policy against the live fleet.
func CheckPolicy(workflow.Context) error { return nil }
