package starter

import (
	"cmp"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/shadow"
)

// phaseText is a recovery's phase, or what a shadow run would have come to.
func phaseText(s api.Status) string {
	if s.Shadow == nil {
		return string(s.Phase)
	}
	return "Shadow: " + cmp.Or(shadow.Summary(*s.Shadow), string(s.Phase))
}

// shadowText is a section on what a shadow run would have done, or "".
func shadowText(s api.Status) string {
	if s.Shadow == nil {
		return ""
	}
	const podsNamed = 30 // -o json has the rest
	return section("In shadow mode, so nothing was changed", shadow.Lines(*s.Shadow, podsNamed))
}
