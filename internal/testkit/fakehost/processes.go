package fakehost

import (
	"cmp"
	"fmt"
	"os"
	"strings"
)

// Holder is a host process that has a GPU open.
type Holder struct {
	// PID is chosen by the host when zero.
	PID     int
	Command string
	// GPU is the address of a GPU, or of a virtual function.
	GPU string
	// PodUID puts the process in a pod's cgroup, and Service in a systemd service's.
	PodUID, Service string
	// Node is the path that it has open, if not the GPU's usual one.
	Node string
	// Partition, from 1 up, has it open one of an AMD card's further partitions.
	Partition int
	// Mapped makes it a process that closed the file but keeps a mapping.
	Mapped bool
}

// AddHolder starts a holder and returns its PID.
func (h *Host) AddHolder(holder Holder) int {
	return locked(h, func() int { return h.addHolder(holder) })
}

// RemoveHolder ends a holder.
func (h *Host) RemoveHolder(pid int) { h.do(func() { h.removeHolder(pid) }) }

func (h *Host) addHolder(holder Holder) int {
	f := h.must(holder.GPU)
	if holder.PID == 0 {
		h.nextPID++
		holder.PID = h.nextPID
	}
	group := "/system.slice/" + cmp.Or(holder.Service, "other.service")
	if holder.PodUID != "" {
		group = "/kubepods.slice/kubepods-pod" + strings.ReplaceAll(holder.PodUID, "-", "_") + ".slice/cri-containerd-0f3a.scope"
	}
	const dir = ".process" // renamed when complete
	command := cmp.Or(holder.Command, "python")
	node, maps := cmp.Or(holder.Node, h.nodeOf(f, holder.Partition)), "00400000-00452000 r-xp 00000000 08:02 173521 /usr/bin/"+command
	h.mkdir(dir + "/fd")
	if holder.Mapped {
		maps += "\n7f0000000000-7f0000200000 rw-s 00000000 00:05 412     " + node
	} else {
		h.note(os.Symlink(node, h.path(dir+"/fd/7")))
	}
	const commLength = 15
	h.writeAll(dir, map[string]string{"comm": command[:min(len(command), commLength)], "cgroup": "0::" + group, "maps": maps})
	if node == "/dev/kfd" {
		h.write(fmt.Sprintf("sys/class/kfd/kfd/proc/%d/vram_%d", holder.PID, kfdID(f, 0)), "4096\n")
	}
	h.note(os.Rename(h.path(dir), h.path(fmt.Sprint("proc/", holder.PID))))
	h.processes[holder.PID] = holder
	h.publish(f)
	return holder.PID
}

func (h *Host) removeHolder(pid int) {
	holder, ok := h.processes[pid]
	if !ok {
		return
	}
	delete(h.processes, pid)
	h.publish(h.must(holder.GPU))
	h.remove(fmt.Sprint("proc/", pid))
	h.remove(fmt.Sprint("sys/class/kfd/kfd/proc/", pid))
}

func (h *Host) removeHolders(test func(Holder) bool) {
	for pid, holder := range h.processes {
		if test(holder) {
			h.removeHolder(pid)
		}
	}
}

func (h *Host) holdersOf(f *function) []Holder {
	var found []Holder
	for _, holder := range h.processes {
		if held := h.must(holder.GPU); held == f || held.physical == f {
			found = append(found, holder)
		}
	}
	return found
}

func (h *Host) nodeOf(f *function, partition int) string {
	switch {
	case f.driver == vfio || f.card == nil:
		return "/dev/vfio/" + h.iommuGroup(f)
	case f.vendor == NVIDIA:
		return fmt.Sprint("/dev/nvidia", nvidiaMinor(f))
	}
	return "/dev/dri/" + renderName(f, partition)
}

// nvidiaMinor differs from the index, as it may on a real host.
func nvidiaMinor(f *function) int { return f.card.index ^ 1 }

func kfdID(f *function, partition int) int { return 40000 + renderMinor(f, partition) }
