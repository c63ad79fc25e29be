package promises

import (
	"slices"
	"strings"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// Named reports whether the status named the obstacle.
func (w Wait) Named() bool { return slices.ContainsFunc(w.Blockers, w.is) }

func (w Wait) is(b api.Blocker) bool { return b.Kind == w.Kind && strings.Contains(b.Name, w.Name) }

func (c *checker) saysWhyItWaits() {
	for _, wait := range c.Waits {
		if blocker := last(wait.Blockers, wait.is); blocker.Reason == "" || blocker.Hint == "" {
			c.broken(SaysWhyItWaits, "%s did not name %s %s with a reason and a hint; it showed %+v", wait.Recovery, wait.Kind, wait.Name, wait.Blockers)
		}
	}
}
