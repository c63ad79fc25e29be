package step

import (
	"fmt"

	"go.temporal.io/sdk/workflow"
)

// HasChange reports whether this run takes a change to the workflow's commands. A run that passed this point before the change does not.
func HasChange(ctx workflow.Context, id string) bool {
	return workflow.GetVersion(ctx, id, workflow.DefaultVersion, 1) == 1
}

// LateChange is a change that a run takes at the first call that is not replayed. The SDK keeps its answer for
// an ID, so with HasChange a run that an earlier release began would keep its ways for months.
type LateChange struct {
	taken bool
	asked int
}

// Ask reports whether the run has taken the change. Until it has, each call asks under a new ID.
func (c *LateChange) Ask(ctx workflow.Context, id string) bool {
	if !c.taken {
		c.taken = HasChange(ctx, fmt.Sprint(id, "-", c.asked))
		c.asked++
	}
	return c.taken
}

// Taken is Ask's last answer.
func (c *LateChange) Taken() bool { return c.taken }
