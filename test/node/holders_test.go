package node

import (
	"slices"
	"strconv"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-recovery/gpu-recovery/api"
)

func hiddenHolders(s *scene) {
	s.removeWorkloads()
	card := s.drmNode(firstGPU)
	s.sh("mknod /root/gpu c $(stat --format '%%Hr %%Lr' %s)", card)
	byKind := map[string]string{
		"dma-buf":     s.background("/mnt/workload dma-buf exporter " + card),
		"framebuffer": s.background("sleep infinity </dev/" + s.sh("ls %s/%s/graphics", pciDevices, firstGPU)),
		"mknod":       s.background("sleep infinity </root/gpu"),
	}
	s.awaitConsole(firstGPU + " open bash")
	s.await("the buffer to be all that the exporter has", func() error {
		_, err := s.guest.shell(s.ctx, "links=$(readlink /proc/"+byKind["dma-buf"]+"/fd/*); [[ $links == *dmabuf* && $links != *dri/* ]]")
		return err
	})

	for address, shown := range s.inspect() {
		var pids []string
		for _, holder := range shown.Holders {
			pids = append(pids, strconv.Itoa(holder.PID))
		}
		for kind, pid := range byKind {
			// The kernel does not say which GPU exported a buffer, so its process counts for all.
			assert.Equal(s.t, address == firstGPU || kind == "dma-buf", slices.Contains(pids, pid), "the holder by %s, and %s", kind, address)
		}
	}

	// The buffer alone holds the reset back.
	s.sh("kill %s %s; rm /root/gpu", byKind["framebuffer"], byKind["mknod"])
	r := s.start(api.MethodRebind, firstGPU)
	assert.Contains(s.t, r.awaitBlocker(api.BlockerProcess).Name, "exporter")
	assert.NotContains(s.t, s.events(), firstGPU+" unbind")
	s.sh("kill %s", byKind["dma-buf"])
	r.recovers(api.MethodRebind, "driver", "device-nodes")
	assert.Equal(s.t, card, s.drmNode(firstGPU), "something still held the old node")
}

// background starts a command in the guest, and returns its process ID.
// Its output is redirected first, or an open that blocks would keep the shell's connection.
func (s *scene) background(command string) string {
	return s.sh(">/dev/null 2>&1 %s & echo $!", command)
}
