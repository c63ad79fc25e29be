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

func (h *Host) bind(f *function, driver string) {
	dir := "sys/bus/pci/drivers/" + driver
	if _, loaded := h.gates[dir+"/bind"]; !loaded && f.class != classBridge {
		h.action(dir+"/bind", func(g *gate) { h.onBind(driver, g) })
		h.action(dir+"/unbind", func(g *gate) {
			if f := h.find(g.pass()); f != nil && f.driver == driver {
				h.unbind(f)
			}
		})
	}
	h.mkdir(dir)
	h.link(f.dir()+"/driver", dir)
	f.driver = driver
	if f.card != nil && driver != vfio {
		for name, minor := range map[string]int{fmt.Sprint("card", f.card.index): f.card.index, renderName(f, 0): renderMinor(f, 0)} {
			h.write(f.dir()+"/drm/"+name+"/dev", fmt.Sprintf("226:%d\n", minor))
		}
		h.publish(f)
	}
}

func (h *Host) unbind(f *function) {
	h.setVFs(f, 0)
	h.remove(f.dir() + "/driver")
	h.remove(f.dir() + "/drm")
	f.driver, f.wasReset = "", false
	if f.card != nil {
		h.publish(f)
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

func renderMinor(f *function, partition int) int { return 128 + f.card.index + 16*partition }

func renderName(f *function, partition int) string {
	return fmt.Sprint("renderD", renderMinor(f, partition))
}
