package request

import (
	"cmp"
	"errors"
	"slices"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

// CleanQuarantine checks a quarantine by hand, and spells it canonically. Naming all GPUs is the same as naming none.
func CleanQuarantine(q api.Quarantine) (api.Quarantine, error) {
	var nodeErr, gpusErr error
	q.Node, nodeErr = NodeName(q.Node)
	if len(q.GPUs) > 0 {
		q.GPUs, gpusErr = gpu.ParseIDs(q.GPUs)
	}
	if slices.Contains(q.GPUs, gpu.All) {
		q.GPUs = nil
	}
	intent := CleanIntent(api.Intent{User: q.User, Reason: q.Reason})
	q.User, q.Reason = intent.User, cmp.Or(intent.Reason, "quarantined by hand")
	return q, errors.Join(nodeErr, keyed("gpus", gpusErr))
}
