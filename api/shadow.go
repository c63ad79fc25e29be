package api

// ShadowWorkflow is what a rule in shadow mode starts in place of a recovery. It changes nothing.
// It has a recovery's memo, search attributes and result.
const ShadowWorkflow = "GPURecoveryShadow"

// Shadow is what a recovery would have done.
type Shadow struct{}
