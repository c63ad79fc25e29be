package policy

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheNarrowerModeWinsAndThenShadow(t *testing.T) {
	for _, c := range []struct {
		defaults, pool, rule string
		shadow               bool
	}{
		{"", "", "", false},
		{"mode: Shadow", "", "", true},
		{"mode: shadow", "mode: ACTIVE", "", false},
		{"mode: shadow", "", "mode: active", false},
		{"mode: active", "mode: SHADOW", "", true},
		{"", "", "mode: shadow", true},
		{"", "mode: shadow", "mode: active", true},
		{"", "mode: active", "mode: shadow", true},
	} {
		p := mustParse(t, fmt.Sprintf("defaults: {%s}\npools: [{name: a, selector: a=b, %s}]\nrules: [{name: r, when: {xid: 79}, %s}]", c.defaults, c.pool, c.rule))
		assert.Equal(t, c.shadow, p.IsShadow("a", "r"), "%+v", c)
	}
}

func TestAModeThatIsMisspeltOrEmptyIsRefused(t *testing.T) {
	for _, mode := range []string{"dry-run", `""`, "true"} {
		_, err := Parse([]byte("defaults: {mode: " + mode + "}"))
		require.ErrorContains(t, err, "is not one of active, shadow")
	}
}
