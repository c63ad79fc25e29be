package blocker

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"
)

const (
	// settle keeps a wait that ends at once out of the history altogether.
	settle = 300 * time.Millisecond
	// maxSettles is how often a report that is still changing is given that long again.
	maxSettles = 6
)

// Earliest is how long after the start of a wait its nth change may enter a
// workflow's history. A quiet wait is never held back by it. One that changes
// without end gets about 100 entries in 15 minutes, and 850 in a week.
func Earliest(n int) time.Duration {
	return time.Duration(n*n*n) * time.Millisecond
}

// Relay passes on the latest report whenever it differs from the last one passed on.
type Relay struct {
	clock   clock.Clock
	latest  atomic.Pointer[Report]
	offered chan struct{}
}

// NewRelay makes a relay that waits on the given clock.
func NewRelay(c clock.Clock) *Relay { return &Relay{clock: c, offered: make(chan struct{}, 1)} }

// Offer never blocks.
func (r *Relay) Offer(report Report) {
	r.latest.Store(&report)
	r.wake()
}

func (r *Relay) wake() {
	select {
	case r.offered <- struct{}{}:
	default:
	}
}

// Run sends until the context ends. A send that fails is made again.
func (r *Relay) Run(ctx context.Context, send func(context.Context, Report) error) {
	began, count := r.clock.Now(), 0
	var sent *Report
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.offered:
		}
		if sent != nil && sent.Equal(*r.latest.Load()) {
			continue
		}
		report := r.settled(ctx, began.Add(Earliest(count+1)))
		if ctx.Err() != nil {
			return
		}
		if sent != nil && sent.Equal(*report) {
			continue
		}
		if send(ctx, *report) != nil {
			r.wake()
			continue
		}
		sent, count = report, count+1
	}
}

// settled returns the latest report, no sooner than a time, and once it has stood still for a moment.
func (r *Relay) settled(ctx context.Context, earliest time.Time) *Report {
	report := r.latest.Load()
	for range maxSettles {
		select {
		case <-ctx.Done():
			return report
		case <-r.clock.After(max(settle, earliest.Sub(r.clock.Now()))):
		}
		before := report
		if report = r.latest.Load(); report.Equal(*before) {
			break
		}
	}
	return report
}
