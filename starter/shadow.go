package starter

import "github.com/gpu-recovery/gpu-recovery/api"

// phaseText is a recovery's phase, or what a shadow run would have come to.
func phaseText(s api.Status) string { return string(s.Phase) }

// shadowText is a section on what a shadow run would have done, or "".
func shadowText(api.Status) string { return "" }
