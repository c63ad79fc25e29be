package pool

import (
	"slices"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// Answer is what a pool tells a recovery: go ahead, why to wait, or why never.
type Answer struct {
	Pool    string       `json:"pool"`
	Granted bool         `json:"granted,omitempty"`
	Blocker *api.Blocker `json:"blocker,omitempty"`
	Refusal string       `json:"refusal,omitempty"`
}

// Letter is an answer on its way.
type Letter struct {
	To     Ticket `json:"to"`
	Answer Answer `json:"answer"`
}

// Outbox holds the answers that have not been sent: for each recovery, only the latest.
type Outbox struct {
	order  []string
	latest map[string]Letter
}

// Put replaces what the recovery has not been sent yet. A grant goes ahead of all other news.
func (o *Outbox) Put(to Ticket, answer Answer) {
	if o.latest == nil {
		o.latest = map[string]Letter{}
	}
	if _, waiting := o.latest[to.Run]; answer.Granted {
		o.order = slices.Insert(slices.DeleteFunc(o.order, func(run string) bool { return run == to.Run }), 0, to.Run)
	} else if !waiting {
		o.order = append(o.order, to.Run)
	}
	o.latest[to.Run] = Letter{to, answer}
}

// Empty reports whether all has been taken.
func (o *Outbox) Empty() bool { return len(o.order) == 0 }

// Take removes and returns the first letters, up to a limit.
func (o *Outbox) Take(limit int) []Letter {
	letters := make([]Letter, min(limit, len(o.order)))
	for i := range letters {
		letters[i] = o.latest[o.order[i]]
		delete(o.latest, o.order[i])
	}
	o.order = o.order[len(letters):]
	return letters
}
