package gateway

import (
	"context"
	"crypto/sha256"
	"net"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
)

const (
	// reviewLasts is also how long a token outlives its pod.
	reviewLasts = 5 * time.Minute
	// outageGrace lets a known agent report its reset while the API server is down.
	outageGrace = time.Hour
	// reviewTimeout leaves most of a proof's time for Temporal.
	reviewTimeout = 2 * time.Second
	// reviewPause keeps a hanging API server from slowing each call of a known agent.
	reviewPause   = 30 * time.Second
	reviewsAtOnce = 16
	// Each address may have this many tokens refused, so that nobody can load the API server through the gateway.
	refusalRate, refusalBurst = 1, 20
	// A kubelet can mint any number of good tokens, so each node may have only this many reviewed.
	tokenEvery, tokenBurst = 30 * time.Second, 10
	maxTokenBytes          = 16 << 10
)

// NodeOf returns the node of an agent's token, or why it is none. An error means that this is not known.
type NodeOf func(ctx context.Context, token string) (node, refusal string, err error)

type tokens struct {
	nodeOf NodeOf
	clock  clock.PassiveClock
	// known has a review for the hash of each good token.
	known *lru.Cache
	// refusals are counted by address, and passes by node.
	refusals, passes *table[*rate.Limiter]
	reviews          *semaphore.Weighted
}

type review struct {
	node           string
	passed, renews time.Time
}

func newTokens(nodeOf NodeOf) *tokens {
	return &tokens{
		nodeOf: nodeOf, clock: clock.RealClock{}, known: lru.New(maxRemembered), reviews: semaphore.NewWeighted(reviewsAtOnce),
		refusals: newTable(func() *rate.Limiter { return rate.NewLimiter(refusalRate, refusalBurst) }),
		passes:   newTable(func() *rate.Limiter { return rate.NewLimiter(rate.Every(tokenEvery), tokenBurst) }),
	}
}

// authenticate returns the caller's node.
func (t *tokens) authenticate(ctx context.Context) (string, error) {
	token, ok := strings.CutPrefix(strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ","), "Bearer ")
	if !ok || token == "" || len(token) > maxTokenBytes {
		return "", status.Error(codes.Unauthenticated, "the gateway needs an agent's service-account token")
	}
	key, now := sha256.Sum256([]byte(token)), t.clock.Now()
	remembered, _ := t.known.Get(key)
	last, _ := remembered.(review)
	if now.Before(last.renews) {
		return last.node, nil
	}
	node, err := t.review(ctx, token)
	switch {
	case err == nil:
		t.known.Add(key, review{node: node, passed: now, renews: now.Add(reviewLasts)})
	case status.Code(err) == codes.Unauthenticated:
		t.known.Remove(key)
	case now.Before(last.passed.Add(outageGrace)):
		last.renews = now.Add(reviewPause)
		t.known.Add(key, last)
		return last.node, nil
	}
	return node, err
}

var errBarred = status.Error(codes.ResourceExhausted, "the gateway has refused too many tokens from this address")

func (t *tokens) review(ctx context.Context, token string) (string, error) {
	// A review ends even if its caller has left, or hanging up would dodge the count of refusals.
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), reviewTimeout)
	defer cancel()
	refusals := t.refusals.of(addressOf(ctx))
	barred := func() bool { return refusals.TokensAt(t.clock.Now()) < 1 }
	if barred() {
		return "", errBarred
	}
	if t.reviews.Acquire(limited, 1) != nil {
		return "", status.Error(codes.Unavailable, "the gateway is busy checking other tokens")
	}
	defer t.reviews.Release(1)
	if barred() { // by the reviews that it has waited for
		return "", errBarred
	}
	node, refusal, err := t.nodeOf(limited, token)
	switch {
	case err != nil:
		return "", status.Errorf(codes.Unavailable, "the gateway cannot check the token: %v", err)
	case refusal != "":
		refusals.ReserveN(t.clock.Now(), 1)
		return "", status.Error(codes.Unauthenticated, "the gateway refuses the token: "+refusal)
	case !t.passes.of(node).AllowN(t.clock.Now(), 1):
		refusals.ReserveN(t.clock.Now(), 1)
		return "", tooMany(node, "new tokens")
	}
	return node, nil
}

func addressOf(ctx context.Context) string {
	caller, ok := peer.FromContext(ctx)
	if !ok {
		return ""
	}
	host, _, _ := net.SplitHostPort(caller.Addr.String())
	return host
}
