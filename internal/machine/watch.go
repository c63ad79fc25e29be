package machine

import (
	"context"

	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

// KernelLog returns the latest kernel messages about the GPUs.
func (m *Machine) KernelLog(gpus []gpu.Address) []string { return nil }

// WatchNVML reports NVML's Xid events until ctx ends.
func (m *Machine) WatchNVML(ctx context.Context, report func(gpu.Fault)) {}
