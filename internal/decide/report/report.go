// Package report sums up recoveries and the GPUs' records. It reads no clock and does no I/O.
package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/record"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// Total stands for a whole recovery among the phases.
const Total = "Total"

// Running is the outcome of a recovery that is open.
const Running = "Running"

// Input is all that Temporal has on a time.
type Input struct {
	Since, Until time.Time
	// Recoveries are those that Temporal still lists. The records have older ones too.
	Recoveries []Listed
	Records    []record.Record
	// Keepers are the runs of the workflows that last as long as a node's quarantine.
	Keepers []Keeper
	// Shadows are the shadow runs, as their memos have them.
	Shadows []api.Status
}

// Listed is a recovery as its memo has it. EndedAt is zero while it is open.
type Listed struct {
	Run string
	api.Status
}

// Keeper is a time for which a node was quarantined. Until is zero while it still is.
type Keeper struct {
	Node         string
	Since, Until time.Time
}

// Build makes the report.
func Build(in Input) api.Report {
	recoveries := in.recoveries()
	report := api.Report{
		Since: in.Since, Until: in.Until, Recoveries: len(recoveries), Notes: []string{},
		ByCause: tally(recoveries, causeOf), ByOutcome: tally(recoveries, func(e api.RecordEntry) string { return e.Outcome }),
		TimeToRecover: phaseTimes(recoveries), GPUHours: in.gpuHours(recoveries), WorstGPUs: in.worstGPUs(), Shadow: in.shadows(),
	}
	for i := range report.ByOutcome {
		report.ByOutcome[i].Outcomes = nil
	}
	untimed := 0
	for _, e := range recoveries {
		if e.Outcome == string(api.PhaseRecovered) && len(e.PhaseSeconds) == 0 {
			untimed++
		}
	}
	if untimed > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf(
			"%d of the recoveries ran under an earlier release. They have no times by phase, and count only the GPUs that they reset as out of service.", untimed))
	}
	return report
}

func (in Input) covers(from, until time.Time) bool {
	return !from.After(in.Until) && !cmp.Or(until, in.Until).Before(in.Since)
}

// recoveries has each once. A record's entry counts before a memo, which a terminated recovery did not finish.
func (in Input) recoveries() []api.RecordEntry {
	byRun := map[string]api.RecordEntry{}
	for _, listed := range in.Recoveries {
		byRun[listed.Run] = listed.entry()
	}
	for _, r := range in.Records {
		for _, e := range r.Entries {
			if e.Kind == api.EntryRecovery {
				byRun[e.ID] = e
			}
		}
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(byRun)), func(e api.RecordEntry) bool { return !in.covers(e.At, e.Until) })
}

func (l Listed) entry() api.RecordEntry {
	e := api.RecordEntry{
		ID: l.Run, Kind: api.EntryRecovery, Node: l.Node, At: l.StartedAt, Until: l.EndedAt, Outcome: string(l.Phase),
		Reason: l.Reason, Rule: cmp.Or(l.Rule, contract.RuleOfRecovery(l.Node, l.WorkflowID)), Cost: l.Cost,
	}
	if l.EndedAt.IsZero() {
		e.Outcome = Running
	}
	if e.OutSince.IsZero() && len(l.Affected) > 0 { // an earlier release's
		e.OutSince, e.GPUsOut = l.StartedAt, len(l.Affected)
	}
	return e
}

func causeOf(e api.RecordEntry) string {
	switch {
	case e.Rule != "":
		return "rule " + e.Rule
	case e.Planned:
		return "rollout"
	}
	return cmp.Or(text.Line(e.Reason, 60), "by hand")
}

func tally(recoveries []api.RecordEntry, nameOf func(api.RecordEntry) string) []api.Tally {
	outcomes := map[string]map[string]int{}
	for _, e := range recoveries {
		name := nameOf(e)
		if outcomes[name] == nil {
			outcomes[name] = map[string]int{}
		}
		outcomes[name][e.Outcome]++
	}
	tallies := []api.Tally{}
	for name, counts := range outcomes {
		t := api.Tally{Name: name, Outcomes: counts}
		for _, count := range counts {
			t.Recoveries += count
		}
		tallies = append(tallies, t)
	}
	slices.SortFunc(tallies, func(a, b api.Tally) int { return cmp.Or(b.Recoveries-a.Recoveries, cmp.Compare(a.Name, b.Name)) })
	return tallies
}

func phaseTimes(recoveries []api.RecordEntry) []api.PhaseTime {
	seconds := map[api.Phase][]float64{}
	for _, e := range recoveries {
		if e.Outcome != string(api.PhaseRecovered) {
			continue
		}
		seconds[Total] = append(seconds[Total], e.Until.Sub(e.At).Seconds())
		for phase, spent := range e.PhaseSeconds {
			seconds[phase] = append(seconds[phase], spent)
		}
	}
	times := []api.PhaseTime{}
	for _, phase := range []api.Phase{
		Total, api.PhaseInspecting, api.PhaseAwaitingApproval, api.PhaseQueued, api.PhaseDraining,
		api.PhaseAwaitingClaims, api.PhaseResetting, api.PhaseVerifying, api.PhaseReleasing,
	} {
		if all, n := seconds[phase], len(seconds[phase]); n > 0 {
			slices.Sort(all)
			times = append(times, api.PhaseTime{
				Phase: string(phase), Recoveries: n, MedianSeconds: round((all[(n-1)/2]+all[n/2])/2, 3), WorstSeconds: round(all[n-1], 3),
			})
		}
	}
	return times
}

func round(value float64, digits int) float64 {
	return math.Round(value*math.Pow10(digits)) / math.Pow10(digits)
}
