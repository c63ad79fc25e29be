package promises

import (
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
)

func (c *checker) oneFaultOneRecovery() {
	for _, fault := range c.Faults {
		var resetBy []string
		answered, allowed := false, 1
		for _, r := range c.Recoveries {
			if r.Request.Node != fault.Node {
				continue
			}
			answered = answered || c.didReset(r) || r.GaveUpFault()
			if !c.didReset(r) {
				continue
			}
			// Once the product has forgotten a fault, only the fault's time tells that a reset has dealt with it.
			if resetBy = append(resetBy, r.ID); !fault.Redated.IsZero() && fault.Redated.Before(r.Started) {
				allowed = 1 + c.losses(fault.Node, fault.Raised, r.Started)
			}
		}
		switch {
		case len(resetBy) > allowed:
			c.found(LostOrDoubled, OneAtATime, "one %s on %s led to resets by each of %s", fault.Source, fault.Node, resetBy)
		case answered:
		case fault.Source == FromCondition && c.losses(fault.Node, fault.Raised, fault.Watched) > 0:
			c.found(LostState, 0, "the condition on %s stood, and was never raised again", fault.Node)
		case c.losses(fault.Node, fault.Repeated, fault.Watched) == 0:
			c.found(LostOrDoubled, 0, "the %s on %s was taken, and then lost", fault.Source, fault.Node)
		}
	}
}

// GaveUpFault reports whether a rule's recovery ends its fault with no good reset. After any other ending it is tried again.
func (r Recovery) GaveUpFault() bool {
	return r.Request.Rule != "" && !r.Gated && (r.Ending == Canceled || r.Status.Phase == api.PhaseQuarantined)
}

func (c *checker) didReset(r Recovery) bool {
	return slices.ContainsFunc(c.resetsBy[r.Run], func(reset Reset) bool { return !reset.MaybeRestore })
}

// wasNotNeeded reports whether a rule's recovery still waited when another reset its node.
func (c *checker) wasNotNeeded(r Recovery) bool {
	return r.Request.Rule != "" && !r.Gated && r.tookNode().IsZero() && slices.ContainsFunc(c.Resets, func(reset Reset) bool {
		return reset.Node == r.Request.Node && overlap(reset.Began, reset.Ended, r.Started, r.Closed) > 0
	})
}

// lostItsCause reports whether a recovery still waited when its condition was cleared. The harness clears only one that
// has been answered, so a recovery is owed then only if the product has forgotten that answer.
func (c *checker) lostItsCause(r Recovery) bool {
	return r.Request.Rule != "" && r.tookNode().IsZero() && slices.ContainsFunc(c.Faults, func(f Fault) bool {
		return f.Node == r.Request.Node && !f.Cleared.IsZero() && f.Cleared.Before(r.Closed) && c.losses(f.Node, f.Raised, r.Started) > 0
	})
}

// deliveryTime is how long a notification may still wait in Temporal, through its receiver's refusals and the outages.
const deliveryTime = time.Minute

func (c *checker) noLostNotification() {
	kinds := map[api.Phase]string{api.PhaseRecovered: "recovered", api.PhaseQuarantined: "quarantined"}
	for _, r := range c.Recoveries {
		due := Notice{Kind: kinds[r.Status.Phase], Node: r.Request.Node, WorkflowID: r.ID}
		if due.Kind != "" && !slices.Contains(c.Notices, due) && c.losses("", r.Started, r.Closed.Add(deliveryTime)) == 0 {
			c.found(LostOrDoubled, 0, "nobody was notified that %s ended as %s", r.ID, r.Status.Phase)
		}
	}
}
