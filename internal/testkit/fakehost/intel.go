package fakehost

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-recovery/gpu-recovery/api"
)

func (h *Host) publishIntel(f *function) {
	if name := f.dir() + "/survivability_mode"; f.card.health.Survivability && f.driver == f.native {
		h.write(name, "Runtime\n")
	} else {
		h.remove(name)
	}
}

func (h *Host) xpuSMI(args []string, done reply) {
	gpus := h.chosen(Intel, args, "-d")
	switch {
	case slices.Contains(args, "--help"):
		done(0, map[string]string{"config": "  --reset\n  --coldreset\n  --force-reset-gpus\n", "amc": "  --gpuReset\n"}[args[0]])
	case slices.Contains(args, "--gpureset"):
		h.amcReset(valueOf(args, "-d"), done)
	case len(gpus) != 1:
		done(1, "Error: device not found\n")
	case slices.Contains(args, "--reset"):
		bus := h.where(func(f *function) bool { return f.card != nil && f.bus() == gpus[0].bus() })
		h.reset(api.MethodSBR, bus, either(done, "Succeed to reset the GPU 0\n", 0, "Failed to reset device: 0x78000003\n"))
	case slices.Contains(args, "--coldreset") && gpus[0].card.Slot:
		h.reset(api.MethodSlot, gpus, either(done, "Cold reset succeeded for GPU 0\n", 0, "Failed to cold reset device: 0x78000003\n"))
	case args[0] == "updatefw":
		h.reflash(gpus[0], valueOf(args, "-f"), done)
	case args[0] == "health":
		status := map[bool]string{true: "Critical", false: "OK"}[gpus[0].card.health.MemoryCritical]
		done(0, fmt.Sprintf(`{"device_id": 0, "memory_health": {"status": %q, "description": "memory state"}}`+"\n", status))
	default:
		done(2, "The following argument was not expected\n")
	}
}

// amcReset, like the real one, takes the leading digits of -d for an index, even those of a PCI address.
func (h *Host) amcReset(device string, done reply) {
	cards := h.where(func(f *function) bool { return f.card != nil && f.vendor == Intel })
	digits, _, _ := strings.Cut(device, ":")
	if index, err := strconv.ParseUint(digits, 10, 8); err == nil && int(index) < len(cards) {
		cards = cards[index : index+1]
	}
	h.reset(api.MethodAMC, cards, either(done, "GPU reset successfully completed on all devices via AMC\n", 1, "Failed to reset 1 GPU device(s) via AMC\n"))
}

func (h *Host) reflash(f *function, file string, done reply) {
	if _, err := os.Stat(file); err != nil {
		done(1, "Error: firmware image not found\n")
		return
	}
	h.reset(api.MethodReflash, []*function{f}, func(ok bool) {
		f.card.health.Survivability = f.card.health.Survivability && !ok
		h.publish(f)
		either(done, "Firmware update operation completed successfully.\n", 1, "Error: firmware update failed\n")(ok)
	})
}
