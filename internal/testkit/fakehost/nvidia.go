package fakehost

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// Daemons of NVIDIA's driver, as commands of a Holder.
const (
	PersistenceDaemon = "nvidia-persistenced"
	// FabricManager is the one holder that does not make nvidia-smi refuse a reset.
	FabricManager = "nv-fabricmanager"
)

// Persistent reports whether a GPU is in persistence mode.
func (h *Host) Persistent(address string) bool {
	return locked(h, func() bool { return h.must(address).card.persistent })
}

func (h *Host) setPersistent(f *function, on bool) {
	f.card.persistent = on
	h.removeHolders(func(p Holder) bool { return p.Command == PersistenceDaemon && p.GPU == f.address })
	if on {
		h.addHolder(Holder{Command: PersistenceDaemon, GPU: f.address})
	}
}

func (h *Host) publishNVIDIA(f *function) {
	dir := "proc/driver/nvidia/gpus/" + f.address
	if f.driver == f.native {
		const format = "Model: \t\t Stand-in\nGPU UUID: \t GPU-%s\nBus Location: \t %s\nDevice Minor: \t %d\n"
		h.write(dir+"/information", fmt.Sprintf(format, f.card.uuid, f.address, nvidiaMinor(f)))
	} else {
		h.remove(dir)
	}
	if h.layout.nvml {
		h.publishNVML(f)
	}
}

func (h *Host) nvidiaSMI(args []string, done reply) {
	const notFound, offTheBus, badArgument = 6, 15, 2
	gpus := h.chosen(NVIDIA, args, "-i")
	switch {
	case len(gpus) == 0:
		done(notFound, "No devices were found\n")
	case slices.Contains(args, "--gpu-reset"):
		h.nvidiaReset(gpus, done)
	case gpus[0].card.dead:
		done(offTheBus, "Unable to determine the device handle for GPU "+gpus[0].address+": GPU is lost.\n")
	case slices.Contains(args, "-pm"):
		for _, f := range gpus {
			h.setPersistent(f, valueOf(args, "-pm") == "1")
		}
		done(0, "All done.\n")
	case slices.Contains(args, "--query-gpu=persistence_mode"):
		done(0, map[bool]string{true: "Enabled\n", false: "Disabled\n"}[gpus[0].card.persistent])
	case slices.Contains(args, "-q"):
		done(0, "GPU "+gpus[0].address+"\n    Product Name                          : Stand-in\n")
	default:
		done(badArgument, "Invalid combination of input arguments.\n")
	}
}

func (h *Host) nvidiaReset(gpus []*function, done reply) {
	const other = 255
	var success strings.Builder
	for _, f := range gpus {
		if h.nvmlIsOpen() || slices.ContainsFunc(h.holdersOf(f), func(p Holder) bool { return p.Command != FabricManager }) {
			done(other, "The following GPUs could not be reset:\n  GPU "+f.address+": In use by another client\n")
			return
		}
		for _, peer := range h.groupOf(f) {
			if f.card.PreAmpere && !slices.Contains(gpus, peer) {
				done(other, "GPU "+f.address+" must be reset together with GPU "+peer.address+"\n")
				return
			}
		}
		fmt.Fprintf(&success, "GPU %s was successfully reset.\n", f.address)
	}
	h.reset(api.MethodVendor, gpus, either(done, success.String()+"All done.\n", other, "Error encountered during reset: Unknown Error\n"))
}
