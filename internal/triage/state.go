package triage

import (
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-recovery/gpu-recovery/internal/marks"
)

const (
	// gather lets the rest of a burst arrive, so that it is one recovery under the heaviest rule.
	gather = time.Second
	// alertLag covers a scrape and an alert's "for".
	alertLag = 2 * time.Minute
	// settle is how long a sign must stay clear, or stay up once it flaps, to be a new fault.
	settle = 10 * time.Minute
	// firstHold is how long one that has come back only once must stay up.
	firstHold = 5 * time.Second
	// alertMemory outlasts any repeat_interval, which Alertmanager's own retention caps at five days.
	alertMemory = 8 * 24 * time.Hour
	// recheck finds the sign that cleared while no worker was running.
	recheck = 6 * time.Hour
	// policySpread is how long a ConfigMap's edit may take to reach every worker.
	policySpread = 2 * time.Minute

	// These keep the state far below what Temporal carries over to a new run.
	maxFaults, maxCovers, maxRuns = 256, 32, 1024
)

// State is all that is remembered of a node's faults.
type State struct {
	Node    string    `json:"node"`
	NodeUID types.UID `json:"nodeUid,omitempty"`
	// Inbox has yet to meet the policy.
	Inbox []Fault `json:"inbox,omitempty"`
	// Records are the latest lines of the kernel log. One that is read again may be dated otherwise.
	Records []string `json:"records,omitempty"`
	Signs   []Sign   `json:"signs,omitempty"`
	// Pending calls for a recovery, which starts once none is Open, and not before NotBefore.
	Pending   []Fault    `json:"pending,omitempty"`
	NotBefore time.Time  `json:"notBefore,omitzero"`
	Open      []Recovery `json:"open,omitempty"`
	Covers    []Cover    `json:"covers,omitempty"`
	Runs      []Run      `json:"runs,omitempty"`
	// Retried is set while the latest recovery is a second try of the one before.
	Retried bool `json:"retried,omitempty"`
}

// Recovery is one that the pending faults wait for, since it may deal with them.
type Recovery struct {
	Owner marks.Owner `json:"owner"`
	// Order is nil when someone else started it.
	Order *Order `json:"order,omitempty"`
}

// Run is a recovery that counts towards its rule's limit.
type Run struct {
	Rule    string    `json:"rule"`
	EndedAt time.Time `json:"endedAt"`
	// Expires is when it leaves the window that the rule had then.
	Expires time.Time `json:"expires"`
}

// Action is what became of a fault.
type Action string

// The actions. They are also the values of a metric's label.
const (
	Started     Action = "started"
	Reported    Action = "reported"
	Covered     Action = "covered"
	Flapping    Action = "flapping"
	NoRule      Action = "no-rule"
	NoNode      Action = "no-node"
	NoGPU       Action = "no-gpu"
	OptedOut    Action = "opted-out"
	Quarantined Action = "quarantined"
	OverLimit   Action = "over-limit"
	Overflow    Action = "overflow"
)

// Verdict says what became of a fault.
type Verdict struct {
	Fault  Fault
	Rule   string
	Action Action
}

// Receive puts a fault in the inbox.
func (s *State) Receive(f Fault) error {
	f, err := f.clean()
	if err != nil || slices.Contains(s.Records, f.Record) {
		return err
	}
	if f.Record != "" {
		s.Records = keepLast(append(s.Records, f.Record), maxFaults)
	}
	if f.Source.isSign() && len(s.Inbox) < maxFaults {
		s.Inbox = append(s.Inbox, f) // unmerged: its order says whether it ended up firing
	} else if f.Source.isSign() || !merge(&s.Inbox, f) {
		return errors.New("too many different faults are waiting")
	}
	return nil
}

// merge returns false when the list is full.
func merge(list *[]Fault, f Fault) bool {
	if i := slices.IndexFunc(*list, f.repeats); i >= 0 {
		(*list)[i].absorb(f)
		return true
	}
	if len(*list) >= maxFaults {
		return false
	}
	*list = append(*list, f)
	return true
}

// Take sorts the faults that were taken from the inbox, and those that stand, into Pending or a verdict.
// The view must have the rules for those, for Pending and for Held.
func (s *State) Take(news []Fault, v View, now time.Time) (verdicts []Verdict) {
	if v.NodeUID != s.NodeUID && s.NodeUID != "" {
		*s = State{Node: s.Node, Inbox: s.Inbox, Open: s.Open} // the past was another machine's
	}
	s.NodeUID = v.NodeUID
	s.forget(now)
	fresh, verdicts := s.sift(news, v, now)
	waiting := s.Pending
	s.Pending = nil
	for _, f := range slices.Concat(waiting, fresh) {
		// A sign without a time, or a clock that runs ahead, must not date a fault after its own cure.
		if f.Source.isSign() || f.At.IsZero() {
			f.At = earliest(f.At, now)
		}
		rule, answered := v.rule(f)
		var action Action
		switch {
		case v.NodeUID == "":
			action = NoNode
		case !answered:
			action = NoRule
		case v.OptedOut:
			action = OptedOut
		case rule.Weight == reports:
			action = Reported
		case merge(&s.Pending, f):
			continue
		default:
			action = Overflow
		}
		verdicts = append(verdicts, Verdict{f, rule.Name, action})
	}
	if len(waiting) == 0 && len(s.Pending) > 0 {
		s.NotBefore = now.Add(gather)
	}
	if len(s.Pending) > 0 && v.Holder.Run != "" && !s.knows(v.Holder.Run) {
		s.Open = append(s.Open, Recovery{Owner: v.Holder})
	}
	return verdicts
}

func (s *State) knows(run string) bool {
	return slices.ContainsFunc(s.Open, func(r Recovery) bool { return r.Owner.Run == run }) ||
		slices.ContainsFunc(s.Covers, func(c Cover) bool { return c.Run == run })
}

func (s *State) forget(now time.Time) {
	s.Runs = slices.DeleteFunc(s.Runs, func(r Run) bool { return !now.Before(r.Expires) })
	s.Signs = slices.DeleteFunc(s.Signs, func(sign Sign) bool {
		expires := sign.expires()
		return !expires.IsZero() && !now.Before(expires)
	})
}

// Wake returns when the state next changes by itself. Zero means never: then,
// unless a recovery is open or the inbox is not empty, nothing is left to remember.
func (s *State) Wake(now time.Time) (at time.Time) {
	if len(s.Pending) > 0 && len(s.Open) == 0 {
		at = latest(s.NotBefore, now)
	}
	for _, sign := range s.Signs {
		at = earliest(at, sign.wake(now))
	}
	var lastUse time.Time
	for _, run := range s.Runs {
		lastUse = latest(lastUse, run.Expires)
	}
	for _, cover := range s.Covers {
		lastUse = latest(lastUse, cover.Until.Add(alertLag))
	}
	if lastUse.After(now) {
		at = earliest(at, lastUse)
	}
	return at
}

func keepLast[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }
