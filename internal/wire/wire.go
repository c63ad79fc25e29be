// Package wire holds what workflows and activities pass each other. Histories store it,
// and workers and agents of different releases exchange it, so its JSON is only added to.
package wire

import (
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/blocker"
)

// HeartbeatEvery is also how soon an activity hears that it was cancelled.
const HeartbeatEvery = 3 * time.Second

// Progress is what a waiting activity signals to its recovery.
type Progress struct {
	ActivityID string         `json:"activityId"`
	Report     blocker.Report `json:"report"`
}

// FailedChecks returns the checks that did not pass.
func FailedChecks(checks []api.Check) []api.Check {
	return slices.DeleteFunc(slices.Clone(checks), func(check api.Check) bool { return check.Passed })
}
