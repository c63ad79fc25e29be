// Package triage decides what a node's faults lead to, so that one fault is one
// recovery whoever tells of it, and however often. It reads no clock and does no I/O.
package triage

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/words"
)

const maxTextBytes, maxRecordBytes = 300, 64

// Source is who told of a fault.
type Source string

// The agent's sources tell of a moment. The other three tell of a state, which lasts: a sign.
const (
	FromKernel    Source = "kernel"
	FromNVML      Source = "nvml"
	FromBus       Source = "bus"
	FromCondition Source = "condition"
	FromTaint     Source = "taint"
	FromAlert     Source = "alert"
)

func (s Source) isSign() bool { return s == FromCondition || s == FromTaint || s == FromAlert }

// lag is how long after a fault its source may first say so.
func (s Source) lag() time.Duration {
	if s == FromAlert {
		return alertLag
	}
	return 0
}

// Fault is one report that a node's GPU is broken.
type Fault struct {
	Source  Source         `json:"source"`
	Trigger policy.Trigger `json:"trigger"`
	// Record identifies a line of the kernel log.
	Record string `json:"record,omitempty"`
	// GPU is an address or a UUID, or empty when the report names none.
	GPU  string `json:"gpu,omitempty"`
	Text string `json:"text,omitempty"`
	// At is when it happened, or when the sign rose. It is zero when a sign does not say.
	At time.Time `json:"at,omitzero"`
	// Again is when the latest of its repeats happened, once some are merged into it.
	Again time.Time `json:"again,omitzero"`
	// Resolved is set on the news that an alert has ended.
	Resolved bool `json:"resolved,omitempty"`
}

// Seen is a fault that the agent found.
func Seen(source Source, f gpu.Fault) Fault {
	trigger := policy.Trigger{Xid: f.Xid, Advice: f.Advice, Kernel: string(f.Kernel)}
	seen := Fault{Source: source, Trigger: trigger, GPU: string(f.GPU), Text: f.Text, At: f.At}
	if source == FromKernel {
		seen.Record = f.ID
	}
	return seen
}

// clean checks a fault that came as a signal, which anyone with access to Temporal can send.
func (f Fault) clean() (Fault, error) {
	if !slices.Contains([]Source{FromKernel, FromNVML, FromBus, FromAlert}, f.Source) {
		return f, fmt.Errorf("%.32q is not a source that sends faults", f.Source)
	}
	if f.GPU != "" {
		ids, err := gpu.ParseIDs([]string{f.GPU})
		if err != nil {
			return f, err
		}
		f.GPU = ids[0]
	}
	f.Text, f.Record = words.Line(f.Text, maxTextBytes), words.Line(f.Record, maxRecordBytes)
	f.Trigger = policy.Trigger{
		Xid: f.Trigger.Xid, Advice: f.Trigger.Advice, Kernel: words.Line(f.Trigger.Kernel, maxTextBytes), Alert: words.Line(f.Trigger.Alert, maxTextBytes),
	}
	return f, nil
}

func (f Fault) repeats(other Fault) bool { return f.Trigger == other.Trigger && f.GPU == other.GPU }

func (f Fault) last() time.Time { return latest(f.At, f.Again) }

// seenAt narrows down a sign's time, which Kubernetes cuts to the second. A reset may have ended within that second.
func (f Fault) seenAt(seen time.Time) Fault {
	if f.Source != FromAlert && !f.At.IsZero() {
		f.Again = earliest(seen, f.At.Add(time.Second))
	}
	return f
}

// absorb keeps the span of both, since either end may decide whether a reset has dealt with them.
func (f *Fault) absorb(repeat Fault) {
	f.At, f.Again = earliest(f.At, repeat.At), latest(f.last(), repeat.last())
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// earliest takes zero for unset.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
