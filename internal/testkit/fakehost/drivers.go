package fakehost

import (
	"fmt"
	"slices"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// Driver returns the driver that is bound to a device, or "".
func (h *Host) Driver(address string) string {
	return locked(h, func() string { return h.must(address).driver })
}

// BindDrivers gives each GPU that has no driver its own, as someone who repairs the host would.
func (h *Host) BindDrivers() {
	h.do(func() {
		for _, f := range h.gpus() {
			if f.listed && f.driver == "" {
				h.bind(f, f.native)
			}
		}
	})
}

func (h *Host) bind(f *function, driver string) {
	dir := "sys/bus/pci/drivers/" + driver
	if _, loaded := h.gates[dir+"/bind"]; !loaded && f.class != classBridge {
		h.action(dir+"/bind", func(g *gate) { h.onBind(driver, g) })
		h.action(dir+"/unbind", func(g *gate) { h.onUnbind(driver, g) })
	}
	h.mkdir(dir)
	h.link(f.dir()+"/driver", dir)
	f.driver = driver
	switch {
	case driver == vfio:
		h.write("dev/vfio/"+h.iommuGroup(f), "")
	case f.card != nil:
		if !f.card.configLost { // else the bind succeeds, and the driver then finds no device
			h.addDRMNodes(f)
		}
		h.publish(f)
	}
}

// addDRMNodes takes the lowest free minor, as the kernel does.
func (h *Host) addDRMNodes(f *function) {
	taken := slices.Clone(h.pinnedMinors)
	for _, other := range h.gpus() {
		if other != f && other.driver != "" && other.driver != vfio {
			taken = append(taken, other.card.minor)
		}
	}
	for f.card.minor = 0; slices.Contains(taken, f.card.minor); {
		f.card.minor++
	}
	for name, minor := range drmNodesOf(f) {
		h.write("dev/dri/"+name, "")
		h.write(f.dir()+"/drm/"+name+"/dev", fmt.Sprintf("226:%d\n", minor))
	}
	h.write(fmt.Sprintf("%s/graphics/fb%d/dev", f.dir(), f.card.minor), fmt.Sprintf("29:%d\n", f.card.minor))
}

func drmNodesOf(f *function) map[string]int {
	return map[string]int{fmt.Sprint("card", f.card.minor): f.card.minor, renderName(f, 0): renderMinor(f, 0)}
}

func (h *Host) unbind(f *function) {
	h.setVFs(f, 0)
	if f.card != nil && f.driver != "" && f.driver != vfio && h.read(f.dir()+"/drm/"+renderName(f, 0)+"/dev") != "" {
		for name := range drmNodesOf(f) {
			h.remove("dev/dri/" + name)
		}
	}
	for _, name := range []string{"/driver", "/drm", "/graphics"} {
		h.remove(f.dir() + name)
	}
	f.driver, f.wasReset = "", false
	if f.card != nil {
		h.publish(f)
	}
}

func (h *Host) onUnbind(driver string, g *gate) {
	finish := func() {
		if f := h.find(g.pass()); f != nil && f.driver == driver {
			h.unbind(f)
		}
	}
	if h.unbindsHang || driver == "nvidia" && h.modesetHolds() {
		h.pending = append(h.pending, finish)
	} else {
		finish()
	}
}

// onProbe succeeds whether or not a driver takes the device.
func (h *Host) onProbe(g *gate) {
	if f := h.find(g.pass()); f != nil && f.listed && f.driver == "" && f.card != nil && !f.card.dead && !f.card.probeFails {
		h.bind(f, f.native)
	}
}

// onBind has to decide before it can read which device is meant, so it goes by those that are unbound.
func (h *Host) onBind(driver string, g *gate) {
	unbound := h.where(func(f *function) bool { return f.listed && f.driver == "" && f.card != nil && f.native == driver })
	untouched := slices.DeleteFunc(slices.Clone(unbound), func(f *function) bool { return f.wasReset })
	finish := func(ok bool) {
		alive := slices.ContainsFunc(unbound, func(f *function) bool { return !f.card.dead })
		if !ok || len(unbound) > 0 && !alive {
			g.fail() // the probe fails
		} else {
			h.passBind(driver, unbound, g)
		}
	}
	if len(untouched) == 0 {
		finish(true)
		return
	}
	h.reset(api.MethodRebind, untouched, finish)
}

// passBind binds the last unbound GPU ahead of the write's return, so that, as
// with the kernel, whatever follows the last bind finds every driver in place.
func (h *Host) passBind(driver string, unbound []*function, g *gate) {
	var early *function
	if len(unbound) == 1 && unbound[0].listed && unbound[0].driver == "" {
		early = unbound[0]
		h.bind(early, driver)
	}
	f := h.find(g.pass())
	if early != nil && early != f {
		wasReset := early.wasReset
		h.unbind(early)
		early.wasReset = wasReset
	}
	if f != nil && f.listed && f.driver == "" {
		h.bind(f, driver)
	}
}

func renderMinor(f *function, partition int) int { return 128 + f.card.minor + 16*partition }

func renderName(f *function, partition int) string {
	return fmt.Sprint("renderD", renderMinor(f, partition))
}
