package fakehost

// FinishHungResets lets the resets that hang now end. Later ones hang as before.
func (h *Host) FinishHungResets() {
	h.do(func() {
		hanging := h.hanging
		h.finishPending()
		h.hanging = hanging
	})
}
