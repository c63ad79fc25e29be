package gateway

import (
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/utils/lru"
)

// The limits are for each node, on each worker.
const (
	// An agent with all its 32 activities running makes 11 calls a second.
	callRate, callBurst, maxCalls = 25, 250, 48
	// Twice what an agent allows itself.
	faultRate, faultBurst = 2, 128
	// An agent has one poll. Those of a machine that lost its power stay for up to pollTimeout.
	maxPolls    = 4
	pollTimeout = 70 * time.Second
	// maxRemembered bounds each of the gateway's tables, far above the size of any cluster.
	maxRemembered = 100_000
)

// allowance is what one node may still ask.
type allowance struct {
	calls, faults *rate.Limiter
	open, polls   *semaphore.Weighted
}

type limits = table[*allowance]

func newLimits() *limits {
	return newTable(func() *allowance {
		return &allowance{
			calls: rate.NewLimiter(callRate, callBurst), faults: rate.NewLimiter(faultRate, faultBurst),
			open: semaphore.NewWeighted(maxCalls), polls: semaphore.NewWeighted(maxPolls),
		}
	})
}

func tooMany(node, what string) error {
	return status.Errorf(codes.ResourceExhausted, "node %s is over the gateway's limit of %s", node, what)
}

// table makes a value for each key at its first use.
type table[V any] struct {
	mu     sync.Mutex
	values *lru.Cache
	create func() V
}

func newTable[V any](create func() V) *table[V] {
	return &table[V]{values: lru.New(maxRemembered), create: create}
}

func (t *table[V]) of(key any) V {
	t.mu.Lock()
	defer t.mu.Unlock()
	known, _ := t.values.Get(key)
	value, ok := known.(V)
	if !ok {
		value = t.create()
		t.values.Add(key, value)
	}
	return value
}
