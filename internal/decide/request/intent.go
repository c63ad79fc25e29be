package request

import (
	"encoding/json"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// CleanIntent makes each text one printable line within its limit.
func CleanIntent(i api.Intent) api.Intent {
	return api.Intent{User: text.Line(i.User, api.MaxUserBytes), Reason: text.Line(i.Reason, api.MaxReasonBytes)}
}

// ReadIntent takes what it can from a signal's payload. It never fails, since a stop must act whatever comes with it.
func ReadIntent(payload []byte) (i api.Intent) {
	_ = json.Unmarshal(payload, &i)
	return CleanIntent(i)
}

// Attributed adds who and why to what was done, as in "Canceled by alice: wrong node".
func Attributed(done string, i api.Intent) string {
	if i.User != "" {
		done += " by " + i.User
	}
	if i.Reason != "" {
		done += ": " + i.Reason
	}
	return done
}
