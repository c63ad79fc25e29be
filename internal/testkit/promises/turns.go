package promises

import (
	"slices"
	"time"
)

func (c *checker) oneAtATime() {
	for _, r := range c.Recoveries {
		c.checkTurn(r)
		if !c.hadCause(r) {
			c.broken(OneAtATime, "%s was dropped: it ended as %q with no cause (%s %s)", r.ID, r.Ending, r.ErrorType, r.Error)
		}
		// No ladder has a method twice.
		resets := slices.DeleteFunc(slices.Clone(c.resetsBy[r.Run]), func(reset Reset) bool { return reset.MaybeRestore })
		for i, reset := range resets {
			if slices.ContainsFunc(resets[:i], func(earlier Reset) bool { return earlier.GPU == reset.GPU && earlier.Method == reset.Method }) {
				c.broken(OneAtATime, "%s repeated %s", r.ID, reset)
			}
		}
	}
	for name, versions := range c.versions {
		for i, now := range versions[1:] {
			if was := versions[i]; was.Owner != "" && now.Owner != "" && now.Owner != was.Owner {
				c.broken(OneAtATime, "run %s took %s from run %s at revision %d", now.Owner, name, was.Owner, now.Revision)
			}
		}
	}
}

// checkTurn fails a recovery that went for the taint while another, or its guard, was at work on the node.
func (c *checker) checkTurn(r Recovery) {
	began := r.tookNode()
	for _, other := range c.Recoveries {
		since := other.tookNode()
		if other.Request.Node != r.Request.Node || since.IsZero() || !since.Before(began) {
			continue
		}
		if other.Closed.After(began) || other.GuardClosed.After(began) {
			c.broken(OneAtATime, "%s began on %s before %s had ended", r.ID, r.Request.Node, other.ID)
		}
	}
}

func (r Recovery) tookNode() time.Time {
	if i := slices.IndexFunc(r.Steps, func(s Step) bool { return s.Name == StepTaint }); i >= 0 {
		return r.Steps[i].Scheduled
	}
	return time.Time{}
}

// hadCause reports whether something that was done to a recovery explains its ending.
func (c *checker) hadCause(r Recovery) bool {
	switch r.Ending {
	case Completed:
		return true
	case Canceled:
		return r.toldBefore(Cancel, r.Closed) || r.toldBefore(Recall, r.Closed) || c.wasNotNeeded(r) || c.lostItsCause(r)
	case Terminated:
		return r.toldBefore(Terminate, r.Closed)
	case TimedOut:
		return r.toldBefore(Expire, r.Closed)
	case Lost:
		return c.losses("", r.Started, r.Closed) > 0
	case Failed:
		return c.hadCauseToFail(r)
	}
	return false
}

func (c *checker) hadCauseToFail(r Recovery) bool {
	cutOff := slices.ContainsFunc(c.Outages, func(o Outage) bool {
		return (o.Node == "" || o.Node == r.Request.Node) && o.From.Before(r.Closed) && o.Until.After(r.Started)
	})
	switch r.ErrorType {
	case "BadInput":
		return r.Impossible || r.NodeDeleted
	case "Refused":
		return r.Impossible
	case "NodeGone":
		return r.NodeDeleted
	case "DrainTimeout":
		return r.Request.Drain.Timeout != ""
	case "AgentAbsent":
		return cutOff
	case "Quarantined":
		return slices.ContainsFunc(r.Steps, func(s Step) bool { return s.Name == StepReset })
	}
	return false
}
