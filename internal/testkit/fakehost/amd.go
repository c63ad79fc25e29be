package fakehost

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/gpu-recovery/gpu-recovery/api"
)

func (h *Host) publishAMD(f *function) {
	h.remove(f.dir() + "/xgmi_hive_info")
	if f.driver != f.native {
		return
	}
	if f.card.Group != "" {
		for i, member := range h.groupOf(f) {
			h.link(fmt.Sprintf("%s/xgmi_hive_info/node%d", f.dir(), i+1), member.dir())
		}
	}
	flag := map[bool]string{true: "P", false: "R"}[f.card.health.BadPagePending]
	h.write(f.dir()+"/ras/gpu_vram_bad_pages", "0x00000041 : 0x00001000 : "+flag+"\n")
	h.write(f.dir()+"/current_compute_partition", map[bool]string{true: "CPX\n", false: "SPX\n"}[f.card.Partitions > 0])
	bus, _ := strconv.ParseUint(f.address[5:7], 16, 8)
	device, _ := strconv.ParseUint(f.address[8:10], 16, 8)
	for partition := range f.card.Partitions + 1 {
		node := fmt.Sprint("sys/class/kfd/kfd/topology/nodes/", renderMinor(f, partition))
		h.write(node+"/gpu_id", fmt.Sprintln(kfdID(f, partition)))
		const format = "simd_count 1216\nlocation_id %d\ndomain 0\ndrm_render_minor %d\n"
		h.write(node+"/properties", fmt.Sprintf(format, int(bus<<8|device<<3)|partition, renderMinor(f, partition)))
		if partition > 0 {
			h.mkdir(fmt.Sprintf("sys/devices/platform/amdgpu_xcp_%d/drm/%s", 8*f.card.index+partition, renderName(f, partition)))
		}
	}
}

// amdSMI, like the real one, exits 0 when a reset fails.
func (h *Host) amdSMI(args []string, done reply) {
	gpus := h.chosen(AMD, args, "--gpu")
	guest := slices.ContainsFunc(gpus, func(f *function) bool { return f.card.Guest })
	switch {
	case len(gpus) == 0:
		done(1, "Can not find a device with the corresponding identifier\n")
	case slices.Contains(args, "--help") && guest:
		done(0, "usage: amd-smi reset [-h] [-g GPU] [-l]\n")
	case slices.Contains(args, "--help"):
		done(0, "usage: amd-smi reset [-h] [-g GPU]\n  -G, --gpureset  Reset the specified GPU\n")
	case slices.Contains(args, "--gpureset") && !guest:
		hives := slices.DeleteFunc(h.gpus(), func(f *function) bool {
			return !slices.ContainsFunc(h.groupOf(f), func(member *function) bool { return slices.Contains(gpus, member) })
		})
		h.reset(api.MethodVendor, hives, either(done,
			"GPU: 0\n    GPU_RESET: Successfully reset GPU\n", 0, "GPU: 0\n    GPU_RESET: [AMDSMI_STATUS_IO] Unable to reset GPU\n"))
	case slices.Contains(args, "--ecc"):
		done(0, `{"gpu_data": [{"gpu": 0, "ecc": {"total_correctable_count": 0, "total_uncorrectable_count": 2}}]}`+"\n")
	default:
		done(2, "Parameter is invalid. Run '--help' for more info.\n")
	}
}
