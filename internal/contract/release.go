package contract

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// QueryReleaseStep returns, in words, the long step that a release is in, or "".
const QueryReleaseStep = "step"

// Withheld is what keeps a node out of service, as a release finds it.
type Withheld struct {
	// Owner is the release.
	Owner      Owner       `json:"owner"`
	Quarantine *Quarantine `json:"quarantine,omitempty"`
	Fence      *Fence      `json:"fence,omitempty"`
	Validation *Validation `json:"validation,omitempty"`
}

// Empty reports whether there is nothing to lift.
func (w Withheld) Empty() bool { return w.Quarantine == nil && w.Fence == nil }

// DevicesOnly reports whether the node itself is in service.
func (w Withheld) DevicesOnly() bool {
	return w.Fence == nil && w.Quarantine != nil && w.Quarantine.DevicesOnly
}

// Reason says why the node is withheld.
func (w Withheld) Reason() string {
	switch {
	case w.Quarantine != nil:
		return w.Quarantine.Intent().Reason
	case w.Fence != nil:
		return text.List(text.Map(w.Fence.Causes, func(c FenceCause) string { return cmp.Or(c.Fault.Text, "rule "+c.Rule) }), 3)
	}
	return ""
}

// GPUs lists the addresses and UUIDs that its causes name.
func (w Withheld) GPUs() (ids []string) {
	if w.Quarantine != nil {
		ids = append(ids, w.Quarantine.GPUs...)
	}
	if w.Fence != nil {
		for _, cause := range w.Fence.Causes {
			ids = append(ids, cause.GPUs...)
		}
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return id == gpu.All })
}

// CheckInput is the input of CheckGPUs.
type CheckInput struct {
	// GPUs must be there. All has the node's others checked too.
	GPUs []string `json:"gpus,omitempty"`
	All  bool     `json:"all,omitempty"`
}

// ReturnInput is the input of ReturnToService.
type ReturnInput struct {
	// Checked is what the checks answered. Without Force, anything newer stops the release.
	Checked Withheld `json:"checked"`
	Force   bool     `json:"force,omitempty"`
	// Note says what was checked, for the event and the record.
	Note string `json:"note"`
	// Began is when the release did.
	Began  time.Time  `json:"began,omitzero"`
	Intent api.Intent `json:"intent,omitzero"`
}
