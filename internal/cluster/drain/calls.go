package drain

import (
	"context"
	"time"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/workload"
)

// stagger spaces the evictions under one budget. Two at once conflict inside the API server,
// which then sleeps for half a second; a request that takes longer than this is already in that sleep.
const stagger = 40 * time.Millisecond

type answer struct {
	call *call
	err  error
}

func (d *Drainer) send(ctx context.Context, c *call, wanted *proof) {
	d.shared = wanted
	var turn chan struct{}
	nextTurn := make(chan struct{})
	if key := c.pdbs.key(); !c.deletes && key != "" {
		turn, d.turns[key] = d.turns[key], nextTurn
	}
	go func() {
		if turn != nil {
			<-turn
		}
		_ = wanted.check(ctx) // before the stagger begins to run; remove gets the same answer
		done := make(chan error, 1)
		go func() { done <- d.remove(ctx, c, wanted) }()
		var err error
		select {
		case err = <-done:
			close(nextTurn)
		case <-d.Clock.After(stagger):
			close(nextTurn)
			err = <-done
		}
		if err == nil && d.OnRemoved != nil {
			d.OnRemoved(c.pod, c.deletes)
		}
		select {
		case d.answers <- answer{c, err}:
		case <-ctx.Done():
		}
	}()
}

// remove checks its proof after every wait, so that nothing but the request itself lies between the two.
func (d *Drainer) remove(ctx context.Context, c *call, wanted *proof) error {
	release, err := d.Cluster.AwaitSlot(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err = wanted.check(ctx); err == nil && c.needsFinalizer {
		if err = d.Cluster.AddFinalizer(ctx, c.pod); err == nil {
			err = wanted.check(ctx)
		}
	}
	// Only a passing failure of the condition holds the delete up: whoever asks for one means it.
	if err == nil && c.deletes {
		if err = d.Cluster.MarkDisrupted(ctx, c.pod, d.Clock.Now()); causeOf(err) != causeTransient {
			err = wanted.check(ctx)
		}
	}
	switch {
	case err != nil:
		return err
	case c.deletes:
		return d.Cluster.Delete(ctx, c.pod, d.Job.Options.GraceSeconds)
	}
	return d.Cluster.Evict(ctx, c.pod, d.Job.Options.GraceSeconds)
}

func (d *Drainer) answered(a answer) {
	if d.pacer.answered(a.call, a.err, d.Clock.Now()); a.err != nil {
		d.shared = nil
	}
	if a.err == nil && a.call.waited && isInGang(a.call.pod) {
		d.order.begun[workload.Of(a.call.pod)] = true
	}
}

// awaitLastAnswers briefly waits for requests in flight: the cache can show a pod gone before its eviction
// is answered, and the API server logs a cancelled request as a 504.
func (d *Drainer) awaitLastAnswers() {
	for late := d.Clock.After(stagger); d.pacer.busy(); {
		select {
		case a := <-d.answers:
			d.answered(a)
		case <-late:
			return
		}
	}
}
