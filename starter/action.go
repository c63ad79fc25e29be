package starter

import "github.com/gpu-recovery/gpu-recovery/api"

// actionsText is a section on who did what, or "".
func actionsText([]api.Action) string { return "" }
