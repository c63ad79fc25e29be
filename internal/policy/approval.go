package policy

import (
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
)

const defaultExpiry = 24 * time.Hour

// ExpiryInForce returns how long a gate waits.
func (a Approval) ExpiryInForce() time.Duration { return a.Expiry.Or(defaultExpiry) }

func readApproval(v value) (a Approval) {
	v.fields(keys{
		"methods": func(v value) {
			if a.Methods = readMethods(v); slices.Contains(a.Methods, api.MethodAuto) {
				v.failf("auto is a ladder; name the methods on it that need approval")
			}
		},
		"expiry": into(&a.Expiry, value.duration),
	})
	return a
}
