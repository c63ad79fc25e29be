package fakehost

func (h *Host) installVendors(install func(dir, name string, run func([]string, reply))) {}

// publish updates what a GPU's driver shows of it.
func (h *Host) publish(f *function) {}

func (h *Host) setPersistent(f *function, on bool) {}
