package pool

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-recovery/gpu-recovery/api"
)

func TestARecoveryGetsOnlyItsLatestAnswerAndGrantsGoFirst(t *testing.T) {
	a, b, c := Ticket{Run: "a"}, Ticket{Run: "b"}, Ticket{Run: "c"}
	full, paused, granted := Answer{Blocker: &api.Blocker{Reason: "full"}}, Answer{Blocker: &api.Blocker{Reason: "paused"}}, Answer{Granted: true}
	var outbox Outbox
	for _, ticket := range []Ticket{a, b, c} {
		outbox.Put(ticket, full)
	}
	outbox.Put(a, paused)
	outbox.Put(c, granted)

	assert.Equal(t, []Letter{{c, granted}, {a, paused}}, outbox.Take(2))
	assert.Equal(t, []Letter{{b, full}}, outbox.Take(2))
	assert.True(t, outbox.Empty())
}
