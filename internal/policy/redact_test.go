package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRedactedLeavesThePolicyInForceAlone(t *testing.T) {
	p, err := Parse([]byte("notifications: [{url: 'https://example.com/s3cret'}, {urlFile: /run/url}]"))
	require.NoError(t, err)

	assert.Equal(t, []Notification{{URL: RedactedURL}, {URLFile: "/run/url"}}, p.Redacted().Notifications)
	assert.Equal(t, "https://example.com/s3cret", p.Notifications[0].URL)
}

func TestARedactedProblemQuotesNoMisplacedURL(t *testing.T) {
	for _, file := range []string{
		"notifications: https://example.com/s3cret", "notifications: ['example.com/s3cret']",
		"notifications: [{'https://example.com/s3cret': 1}]", "notifications: [{urlFile: a, format: 'https://example.com?s3cret'}]",
	} {
		_, err := Parse([]byte(file))
		require.Error(t, err)
		assert.NotContains(t, RedactProblem(err.Error()), "s3cret")
	}
	assert.Equal(t, `unknown key "rulez"`, RedactProblem(`unknown key "rulez"`))
}
