package promises

import (
	"fmt"
	"slices"
	"time"
)

// Promise is one of the design's eight, by its number.
type Promise int

// The promises.
const (
	NoResetUnderWork Promise = iota + 1
	BudgetsHold
	TaintComesOff
	NoFalseSuccess
	NoEvictionInVain
	SaysWhyItWaits
	OneAtATime
	TemporalIsTheOnlyStore
)

// Violation is one broken promise.
type Violation struct {
	Promise Promise
	What    string
}

func (v Violation) String() string { return fmt.Sprintf("promise %d: %s", v.Promise, v.What) }

// Verdict is what Check found.
type Verdict struct {
	Violations []Violation
	// Races are what came between the product's last look and a reset. No drainer can see those.
	Races []string
	// WidestWindow is the longest time from that look to its reset.
	WidestWindow time.Duration
}

// Check judges a record.
func Check(record Record) Verdict {
	c := &checker{Record: record, versions: map[string][]NodeVersion{}, runs: map[string]Recovery{}, resetsBy: map[string][]Reset{}}
	for _, version := range record.Nodes {
		c.versions[version.Name] = append(c.versions[version.Name], version)
	}
	for _, recovery := range record.Recoveries {
		c.runs[recovery.Run] = recovery
	}
	for _, reset := range record.Resets {
		run := c.ownerOf(reset)
		c.resetsBy[run] = append(c.resetsBy[run], reset)
	}
	c.noResetUnderWork()
	c.budgetsHold()
	c.taintComesOff()
	c.noFalseSuccess()
	c.noEvictionInVain()
	c.saysWhyItWaits()
	c.oneAtATime()
	c.temporalIsTheOnlyStore()
	return c.Verdict
}

type checker struct {
	Record
	Verdict
	versions map[string][]NodeVersion
	runs     map[string]Recovery
	resetsBy map[string][]Reset
}

func (c *checker) broken(promise Promise, format string, args ...any) {
	c.Violations = append(c.Violations, Violation{promise, fmt.Sprintf(format, args...)})
}

func (c *checker) nodeAt(name string, revision int64) NodeVersion {
	return last(c.versions[name], func(v NodeVersion) bool { return v.Revision <= revision })
}

func (c *checker) lookBefore(reset Reset) Look {
	return last(c.Looks, func(l Look) bool { return l.Node == reset.Node && l.At.Before(reset.Began) })
}

// ownerOf is the run whose taint a reset ran under. A node that was deleted after the last look lost it innocently.
func (c *checker) ownerOf(reset Reset) string {
	now, looked := c.nodeAt(reset.Node, reset.First), c.nodeAt(reset.Node, c.lookBefore(reset).Revision)
	if looked.UID != "" && now.UID != looked.UID {
		return looked.Owner
	}
	return now.Owner
}

// inEpisode reports whether any recovery of the episode passes the test.
func (c *checker) inEpisode(episode int, test func(Recovery) bool) bool {
	return slices.ContainsFunc(c.Recoveries, func(r Recovery) bool { return r.Episode == episode && test(r) })
}

func (r Recovery) toldBefore(order Order, at time.Time) bool {
	sent, told := r.Sent[order]
	return told && sent.Before(at)
}

func (r Reset) String() string {
	return fmt.Sprintf("the %s of %s on %s at %s (revision %d)", r.Method, r.GPU, r.Node, r.Began.Format(time.StampMilli), r.First)
}

// last returns the last item that passes the test, or the zero value.
func last[T any](items []T, test func(T) bool) (found T) {
	for _, item := range slices.Backward(items) {
		if test(item) {
			return item
		}
	}
	return found
}
