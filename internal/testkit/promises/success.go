package promises

import (
	"slices"
	"strings"

	"github.com/gpu-recovery/gpu-recovery/api"
)

func (c *checker) noFalseSuccess() {
	for _, r := range c.Recoveries {
		resets := c.resetsBy[r.Run]
		doubt := doubtAbout(r, resets)
		if (r.Ending == Completed) != (r.Status.Phase == api.PhaseRecovered) {
			c.broken(NoFalseSuccess, "%s closed as %s in phase %s", r.ID, r.Ending, r.Status.Phase)
		}
		if r.Ending == Completed {
			c.checkSuccess(r, resets, doubt)
		}
		if len(resets) == 0 || doubt == "" && r.Status.Phase != api.PhaseQuarantined {
			continue
		}
		off, found := c.untaintAfter(resets[len(resets)-1])
		if found && (!off.Quarantined || off.Reason == "" || !strings.Contains(off.Release, "release "+off.Name)) {
			c.broken(NoFalseSuccess, "%s untainted %s at revision %d with no quarantine, reason or release command, though %s", r.ID, off.Name, off.Revision, doubt)
		}
	}
}

func (c *checker) checkSuccess(r Recovery, resets []Reset, doubt string) {
	if doubt != "" {
		c.broken(NoFalseSuccess, "%s is Recovered, though %s", r.ID, doubt)
	}
	for _, gpu := range r.Request.GPUs {
		if !slices.ContainsFunc(resets, func(reset Reset) bool { return reset.GPU == gpu }) {
			c.broken(NoFalseSuccess, "%s is Recovered, but its host saw no reset of %s", r.ID, gpu)
		}
	}
	checks := last(r.Status.Attempts, func(api.Attempt) bool { return true }).Checks
	if len(checks) == 0 || slices.ContainsFunc(checks, func(check api.Check) bool { return !check.Passed }) {
		c.broken(NoFalseSuccess, "%s is Recovered with the checks %+v", r.ID, checks)
	}
}

// doubtAbout says, by the host's account, why a run's GPUs cannot be trusted. It is empty when they can.
func doubtAbout(r Recovery, resets []Reset) string {
	final := last(resets, func(reset Reset) bool { return !reset.MaybeRestore })
	verified := func(s Step) bool {
		return s.Name == StepVerify && !s.Completed.IsZero() && s.Completed.After(final.Ended)
	}
	switch {
	case final.Began.IsZero():
		return ""
	case slices.ContainsFunc(resets, func(reset Reset) bool { return reset.Harmed }):
		return "a reset harmed the GPU"
	case final.Failed:
		return final.String() + " failed"
	case !slices.ContainsFunc(slices.Concat(r.Steps, r.GuardSteps), verified):
		return "no check followed " + final.String()
	}
	return ""
}
