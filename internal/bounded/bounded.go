// Package bounded waits a limited time for calls that nothing can interrupt:
// a read of a dead device, a library stuck in its driver, a tool that ignores SIGKILL.
package bounded

import (
	"context"
	"fmt"
	"time"
)

// Pool limits how many calls run at once, so that abandoned ones cannot pile up.
type Pool chan struct{}

// NewPool returns a pool for size calls.
func NewPool(size int) Pool { return make(Pool, size) }

// Call returns what call returns, or an error about what when ctx ends or the
// limit passes first. An abandoned call keeps its place in the pool until it returns.
func Call[T any](ctx context.Context, pool Pool, what string, limit time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer within %s", limit))
	defer cancel()
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	select {
	case pool <- struct{}{}:
		go func() {
			value, err := call(ctx)
			<-pool
			done <- result{value, err}
		}()
	case <-ctx.Done():
	}
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, fmt.Errorf("%s: %w", what, context.Cause(ctx))
	}
}
