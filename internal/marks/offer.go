package marks

import "github.com/gpu-recovery/gpu-recovery/internal/gpu"

// Offer is what the node offered before it was touched.
type Offer struct {
	BootID      string `json:"bootId,omitempty"`
	Quarantined bool   `json:"quarantined,omitempty"`
	// Allocatable and Capacity count the device plugins' GPU resources. Capacity includes the unhealthy ones.
	Allocatable map[string]int64 `json:"allocatable,omitempty"`
	Capacity    map[string]int64 `json:"capacity,omitempty"`
	// Published are the GPUs that a ResourceSlice has.
	Published []gpu.Address `json:"published,omitempty"`
	// Pausable are the labels that the recovery will pause.
	Pausable []string `json:"pausable,omitempty"`
	// Clients are the DaemonSets behind those labels whose pod was ready.
	Clients []string `json:"clients,omitempty"`
	// ClientsShy is set when one of them cannot come back while the taint is on.
	ClientsShy bool `json:"clientsShy,omitempty"`
}

// Empty reports whether there is nothing to wait for.
func (o Offer) Empty() bool {
	return len(o.Capacity) == 0 && len(o.Published) == 0 && len(o.Clients) == 0
}
