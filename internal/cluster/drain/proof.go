package drain

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// shareFor lets the evictions of a budget that keeps opening go under one proof.
const shareFor = time.Second

// proof is the evidence, shared by one batch of calls, that the recovery still wants them. The cache
// is none: in a worker that was frozen or cut off, it shows a taint that came off long ago.
type proof struct {
	drainer *Drainer
	madeAt  time.Time

	mu      sync.Mutex
	askedAt time.Time
	err     error
}

func (d *Drainer) proofFor(now time.Time) *proof {
	if d.shared != nil && now.Sub(d.shared.madeAt) < shareFor {
		return d.shared
	}
	return &proof{drainer: d, madeAt: now}
}

// check returns nil if the API server and Temporal have both said so within contract.ProofLasts. It asks again if need be.
func (p *proof) check(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	clock := p.drainer.Clock
	if p.err != nil || clock.Since(p.askedAt) < contract.ProofLasts {
		return p.err
	}
	p.askedAt = clock.Now()
	var asking errgroup.Group
	asking.Go(func() error { return p.drainer.checkLiveNode(ctx) })
	wanted := p.drainer.StillWanted(ctx)
	if p.err = errors.Join(asking.Wait(), wanted); p.err == nil && clock.Since(p.askedAt) >= contract.ProofLasts {
		p.err = fmt.Errorf("reading the node took more than %s", contract.ProofLasts)
	}
	return p.err
}

// failure is the error of a check that has failed. It asks nobody.
func (p *proof) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

func (d *Drainer) checkLiveNode(ctx context.Context) error {
	node, err := d.Cluster.LiveNode(ctx)
	if err != nil {
		return fmt.Errorf("reading the node: %w", err)
	}
	return checkNode(d.Job, node)
}
