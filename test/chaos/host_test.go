package chaos

import (
	"context"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/promises"
)

const hostPoll = 15 * time.Millisecond

// keepHost plays the hardware until stop, which also repairs it. Every reset hangs until it is let through here.
func (e *episode) keepHost() (stop func()) {
	ctx, cancel := context.WithCancel(e.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for next := e.fate; ctx.Err() == nil; time.Sleep(hostPoll) {
			if e.node.host.ResetPending() {
				e.serveReset(next)
				next = succeeds
			}
		}
	}()
	return func() {
		cancel()
		<-done
		e.node.host.SetHealth(gpus[0], fakehost.Health{})
	}
}

// serveReset brackets a reset with two revisions, which places it among the cluster's writes.
func (e *episode) serveReset(outcome fate) {
	host, first := e.node.host, e.revision()
	begun := host.Resets()
	method := begun[len(begun)-1].Method
	maybeRestore := method == api.MethodRebind && e.agentDied.Load()
	if maybeRestore {
		outcome = succeeds
	}
	e.ambush(stepMidReset)
	e.sleep(e.resetTime)
	host.FailResets()
	switch outcome {
	case succeeds:
	case fails:
		host.FailResets(method)
	case harms:
		host.SetHealth(gpus[0], fakehost.Health{LinkWidth: 4})
	case hangs:
		e.sleep(resetTimeout + 2*time.Second)
	}
	last, seen := e.revision(), e.node.resetsSeen
	host.FinishHungResets()
	e.node.resetsSeen = len(begun)
	for _, reset := range host.Resets()[seen:len(begun)] {
		e.note(func(r *promises.Record) {
			r.Resets = append(r.Resets, promises.Reset{
				Node: e.node.name, GPU: reset.Address, Method: reset.Method, Began: reset.At, Ended: reset.Ended, First: first, Last: last,
				Held: reset.Held, Failed: outcome == fails, Harmed: outcome == harms, MaybeRestore: maybeRestore,
			})
		})
	}
}

func (e *episode) awaitNoReset() {
	for e.node.host.ResetPending() && e.ctx.Err() == nil {
		time.Sleep(hostPoll)
	}
}
