package machine

import (
	"github.com/gpu-recovery/gpu-recovery/internal/faults"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

// Bus lets faults.WatchBus look at the host. It reads only sysfs, and runs no tool.
func (m *Machine) Bus() faults.Bus {
	return faults.Bus{
		GPUs: func() []gpu.Address {
			tree, _ := m.bus.Scan() // the watcher remembers the GPUs of earlier scans
			return tree.GPUs().Addresses()
		},
		Answers:   func(address gpu.Address) bool { return m.bus.Answers(address) == nil },
		Resetting: func() bool { return m.busy() != "" },
	}
}
