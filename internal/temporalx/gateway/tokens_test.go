package gateway

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	clocktesting "k8s.io/utils/clock/testing"
)

// apiServer answers reviews, and counts them.
type apiServer struct {
	refusal string
	err     error
	reviews int
}

func newTestTokens(server *apiServer) (*tokens, *clocktesting.FakeClock) {
	clock := clocktesting.NewFakeClock(time.Now())
	t := newTokens(func(context.Context, string) (string, string, error) {
		server.reviews++
		return "gpu-1", server.refusal, server.err
	})
	t.clock = clock
	return t, clock
}

func codeFor(t *tokens, token string) codes.Code {
	_, err := t.authenticate(metadata.NewIncomingContext(context.Background(), metadata.Pairs("authorization", "Bearer "+token)))
	return status.Code(err)
}

func TestATokenIsReviewedAgainAfterAWhileAndThenRefusedForGood(t *testing.T) {
	server := &apiServer{}
	tokens, clock := newTestTokens(server)
	require.Equal(t, codes.OK, codeFor(tokens, "t"))

	server.refusal = "its pod is gone"
	clock.Step(reviewLasts - time.Second)
	assert.Equal(t, codes.OK, codeFor(tokens, "t"))
	assert.Equal(t, 1, server.reviews)

	clock.Step(time.Second)
	assert.Equal(t, codes.Unauthenticated, codeFor(tokens, "t"))
	server.err = errors.New("down")
	assert.Equal(t, codes.Unavailable, codeFor(tokens, "t"))
}

func TestOnlyAKnownTokenOutlastsAnOutageOfTheAPIServer(t *testing.T) {
	server := &apiServer{}
	tokens, clock := newTestTokens(server)
	require.Equal(t, codes.OK, codeFor(tokens, "known"))

	server.err = errors.New("down")
	clock.Step(outageGrace - time.Minute)
	assert.Equal(t, codes.OK, codeFor(tokens, "known"))
	assert.Equal(t, codes.OK, codeFor(tokens, "known"))
	assert.Equal(t, 2, server.reviews, "the second call waits for no review")
	assert.Equal(t, codes.Unavailable, codeFor(tokens, "new"))

	clock.Step(time.Minute)
	assert.Equal(t, codes.Unavailable, codeFor(tokens, "known"))
}

func TestAFloodOfBadTokensDoesNotReachTheAPIServerOrLockOutAKnownAgent(t *testing.T) {
	server := &apiServer{}
	tokens, _ := newTestTokens(server)
	require.Equal(t, codes.OK, codeFor(tokens, "known"))

	server.refusal = "made up"
	for i := range 1000 {
		require.NotEqual(t, codes.OK, codeFor(tokens, fmt.Sprint(i)))
	}

	assert.Equal(t, 1+refusalBurst, server.reviews)
	assert.Equal(t, codes.OK, codeFor(tokens, "known"))
}

func TestANodeThatMintsTokensHasOnlyAFewReviewed(t *testing.T) {
	server := &apiServer{}
	tokens, _ := newTestTokens(server)

	for i := range 1000 {
		assert.Equal(t, i < tokenBurst, codeFor(tokens, fmt.Sprint(i)) == codes.OK)
	}

	assert.Equal(t, tokenBurst+refusalBurst, server.reviews)
	assert.Equal(t, tokenBurst, tokens.known.Len())
}
