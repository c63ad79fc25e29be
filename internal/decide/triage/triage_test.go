package triage

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

const (
	gpuA, gpuB   = "0000:3b:00.0", "0000:af:00.0"
	uuidA        = "11111111-2222-3333-4444-555555555555"
	partitionOfA = "110174a1-0000-1000-8011-111111111112"

	rules = `rules:
- {name: xid, when: {xid: reset}, limit: {runs: 2, per: 1h}}
- {name: lost, when: {xid: 79}, methods: [reboot], limit: {runs: 1, per: 24h}}
- {name: remap, when: {xid: 64}, action: quarantine}
- {name: nvlink, when: {xid: 74}, action: report}
- {name: hang, when: {nodeCondition: GPUHang}, gpus: [all]}
- {name: alert, when: {alert: GPULost}}`
)

// node plays the workflow, the cluster and the clock around a State.
type node struct {
	State
	t       require.TestingT
	policy  *policy.Policy
	view    contract.FaultView
	now     time.Time
	orders  []*contract.FaultOrder
	actions []Action
	// withdrawn has the reason of each withdrawal, and writes counts those to the fence, which is in the view.
	withdrawn []Action
	writes    int
	// shadows has the orders of the rules in shadow mode, whose runs end at once, as shadowEnds says.
	shadows    []string
	shadowEnds api.ShadowOutcome
}

func newNode(t require.TestingT) *node {
	n := &node{t: t, view: contract.FaultView{NodeUID: "first"}, now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	n.use(rules)
	return n
}

func (n *node) use(text string) {
	var err error
	n.policy, err = policy.Parse([]byte(text))
	require.NoError(n.t, err)
}

func (n *node) look() {
	// As at a continue-as-new.
	carried, err := json.Marshal(n.State)
	require.NoError(n.t, err)
	n.State = State{}
	require.NoError(n.t, json.Unmarshal(carried, &n.State))

	received := n.Inbox
	n.Inbox = nil
	view := n.view
	MatchView(&view, n.policy, policy.DefaultPool, Triggers(received, n.Pending, n.Remembered(), n.fenced()))
	if n.view.Rules = view.Rules; n.Shadow != nil || len(view.ShadowRules) > 0 {
		active, shadowed := n.Divide(received, view, n.now)
		received, view = active.Received, active.View
		defer n.lookInShadow(shadowed)
	}
	decisions := n.Take(received, view, n.now)
	n.WithdrawShadowed(view)
	if n.Due(n.now) {
		order, more := n.Plan(view, []gpu.Device{{Address: gpuA, UUID: uuidA, OtherUUIDs: []string{partitionOfA}}}, n.now)
		if decisions = append(decisions, more...); order != nil {
			n.carryOut(order)
		}
	}
	if fence, changed := n.Refence(view); changed {
		if n.view.Fence, n.writes = nil, n.writes+1; len(fence.Causes) > 0 {
			n.view.Fence = &fence
		}
	}
	for _, w := range n.TakeWithdrawals() {
		n.withdrawn = append(n.withdrawn, w.Why)
	}
	for _, v := range decisions {
		n.actions = append(n.actions, v.Action)
	}
}

func (n *node) fenced() (faults []contract.Fault) {
	if n.view.Fence != nil {
		for _, cause := range n.view.Fence.Causes {
			faults = append(faults, cause.Fault)
		}
	}
	return faults
}

func (n *node) carryOut(order *contract.FaultOrder) {
	n.orders = append(n.orders, order)
	if order.OverLimit {
		n.view.Quarantine = &contract.Quarantine{}
		return
	}
	n.view.Holder = contract.Owner{WorkflowID: contract.RuleRecoveryID(n.Node, order.Rule.Name, n.now), Run: fmt.Sprint("run", len(n.orders))}
	n.Open = append(n.Open, contract.OpenRecovery{Owner: n.view.Holder, Order: order})
}

// pass lets time go by, with a look whenever the state asks for one.
func (n *node) pass(d time.Duration) {
	until := n.now.Add(d)
	for looks := 0; ; looks++ {
		wake := n.Wake(n.now)
		if wake.IsZero() || wake.After(until) {
			break
		}
		require.Less(n.t, looks, 1000, "it never rests")
		n.now = latest(n.now, wake)
		n.look()
	}
	n.now = until
}

func (n *node) send(faults ...contract.Fault) {
	for _, f := range faults {
		require.NoError(n.t, n.Receive(f))
	}
	n.look()
	n.pass(burstWindow)
}

func (n *node) xid(xid int, id string) contract.Fault {
	return contract.Fault{Source: contract.FromKernel, Trigger: contract.Trigger{Xid: xid}, GPU: id, At: n.now, Text: fmt.Sprint("Xid ", xid)}
}

func (n *node) alert(id string) contract.Fault {
	return contract.Fault{Source: contract.FromAlert, Trigger: contract.Trigger{Alert: "GPULost"}, GPU: id, At: n.now}
}

func (n *node) setHang(up bool) {
	if n.view.Standing = nil; up {
		n.view.Standing = []contract.Fault{{Source: contract.FromCondition, Trigger: contract.Trigger{NodeCondition: "GPUHang"}, At: n.now}}
	}
	n.send()
}

func (n *node) end(o contract.Outcome) {
	require.NotEmpty(n.t, n.Open)
	o.EndedAt = n.now
	n.End(n.Open[0].Owner.Run, o, n.now)
	n.send()
}

// reset ends the open recovery with a reset that takes ten seconds, and during which the faults come.
func (n *node) reset(gpus []string, during ...func() contract.Fault) {
	from := n.now
	n.pass(5 * time.Second)
	for _, f := range during {
		n.send(f())
	}
	n.pass(from.Add(10 * time.Second).Sub(n.now))
	n.end(contract.Outcome{Phase: api.PhaseRecovered, Reset: &contract.ResetSpan{GPUs: gpus, From: from, Until: n.now}})
}

func (n *node) summary() (lines []string) {
	for _, o := range n.orders {
		lines = append(lines, o.Rule.Name+" "+strings.Join(o.GPUs, ",")+map[bool]string{true: " over"}[o.OverLimit])
	}
	return lines
}

func TestWhatFaultsLeadTo(t *testing.T) {
	onA, both := []string{gpuA}, []string{gpuA, gpuB}
	xidA, xidB, hang := "xid "+gpuA, "xid "+gpuB, "hang all"
	for _, tc := range []struct {
		name string
		play func(n *node)
		want []string
		last Action
	}{
		{"an application's own error", func(n *node) { n.send(n.xid(13, gpuA)) }, nil, NoRule},
		{"a rule that only reports", func(n *node) { n.send(n.xid(74, gpuA)) }, nil, Reported},
		{"a node that has opted out", func(n *node) { n.view.OptedOut = true; n.send(n.xid(119, gpuA)) }, nil, OptedOut},
		{"a node that is not managed", func(n *node) { n.view.NodeUID = ""; n.send(n.xid(119, gpuA)) }, nil, NoNode},
		{"no GPU is guessed", func(n *node) { n.send(n.alert("")) }, nil, NoGPU},
		{"a burst on two GPUs is one drain", func(n *node) { n.send(n.xid(119, gpuA), n.xid(120, gpuB)) }, []string{xidA + "," + gpuB}, Started},
		{"the heaviest rule of a burst goes first, and answers for the rest", func(n *node) {
			n.send(n.xid(119, gpuA), n.xid(79, gpuA), n.alert(uuidA))
			n.setHang(true)
			n.reset(both)
		}, []string{"lost " + gpuA}, Covered},
		{"a fault on another GPU waits its turn", func(n *node) {
			n.send(n.xid(119, gpuA))
			n.reset(onA, func() contract.Fault { return n.xid(119, gpuB) })
		}, []string{xidA, xidB}, Started},
		{"unless the reset reached that one too", func(n *node) {
			n.send(n.xid(119, gpuA))
			n.reset(both, func() contract.Fault { return n.xid(119, gpuB) })
		}, []string{xidA}, Covered},
		{"a fault from before the reset that arrives a day late", func(n *node) {
			late := n.xid(120, gpuA)
			n.send(n.xid(119, gpuA))
			n.reset(onA)
			n.pass(24 * time.Hour)
			n.send(late)
		}, []string{xidA}, Covered},
		{"a line that is read again under a later date", func(n *node) {
			line := func() contract.Fault {
				return FromAgent(contract.FromKernel, gpu.Fault{ID: "boot/7", Xid: 119, GPU: gpuA, At: n.now})
			}
			n.send(line())
			n.reset(onA)
			n.send(line())
		}, []string{xidA}, Started},
		{"a fault after the reset is kept, though merged with one from before", func(n *node) {
			n.send(n.xid(119, gpuA))
			n.send(n.xid(119, gpuA))
			reset := &contract.ResetSpan{GPUs: onA, From: n.now, Until: n.now}
			n.pass(time.Second)
			n.send(n.xid(119, gpuA))
			n.end(contract.Outcome{Phase: api.PhaseRecovered, Reset: reset})
		}, []string{xidA, xidA}, Started},
		{"the noise of an operator's own reset", func(n *node) {
			n.view.Holder = contract.Owner{Run: "by hand"}
			n.reset(onA, func() contract.Fault { return n.xid(119, gpuA) }, func() contract.Fault { return n.xid(64, gpuA) })
		}, nil, Covered},
		{"an operator's recovery that reset nothing", func(n *node) {
			n.view.Holder = contract.Owner{Run: "by hand"}
			n.send(n.xid(119, gpuA))
			n.end(contract.Outcome{Phase: api.PhaseCanceled})
		}, []string{xidA}, Started},
		{"no reset cures what needs hands", func(n *node) {
			n.send(n.xid(119, gpuA))
			n.send(n.xid(64, gpuA))
			n.reset(onA)
		}, []string{xidA, "remap " + gpuA}, Started},
		{"an echo does not restart what was canceled", func(n *node) {
			n.send(n.xid(119, gpuA))
			n.send(n.alert(gpuA))
			n.end(contract.Outcome{Phase: api.PhaseCanceled})
		}, []string{xidA}, Covered},
		{"an alert that lags behind a quick recovery", func(n *node) {
			n.send(n.xid(119, gpuA))
			n.reset(onA)
			n.pass(time.Minute)
			n.send(n.alert(uuidA))
		}, []string{xidA}, Covered},
		{"an alert that names a partition of the GPU", func(n *node) {
			n.send(n.xid(119, gpuA))
			n.reset(onA)
			n.send(n.alert(partitionOfA))
		}, []string{xidA}, Covered},
		{"a condition that stays true for a year", func(n *node) {
			n.setHang(true)
			n.reset(both)
			for range 12 {
				n.pass(31 * 24 * time.Hour)
			}
		}, []string{hang}, Started},
		{"a condition with no time, whose recovery was canceled", func(n *node) {
			n.view.Standing = []contract.Fault{{Source: contract.FromCondition, Trigger: contract.Trigger{NodeCondition: "GPUHang"}}}
			n.send()
			n.end(contract.Outcome{Phase: api.PhaseCanceled})
			n.pass(24 * time.Hour)
		}, []string{hang}, Started},
		{"a condition that flaps for a day", func(n *node) {
			n.setHang(true)
			n.reset(both)
			n.setHang(false)
			n.setHang(true)
			n.setHang(false)
			n.setHang(true)
			for range 150 {
				n.pass(5 * time.Minute)
				n.setHang(false)
				n.pass(5 * time.Minute)
				n.setHang(true)
			}
		}, []string{hang}, Flapping},
		{"a condition that comes back and stays", func(n *node) {
			n.setHang(true)
			n.reset(both)
			n.setHang(false)
			n.pass(time.Minute)
			n.setHang(true)
			n.pass(firstHold + burstWindow)
		}, []string{hang, hang}, Started},
		{"a condition that flaps while its recovery runs", func(n *node) {
			n.setHang(true)
			n.setHang(false)
			n.setHang(true)
			n.reset(both)
			n.pass(time.Hour)
		}, []string{hang}, Covered},
		{"a condition that rises in the second in which a reset ended", func(n *node) {
			n.send(n.xid(119, gpuA))
			second := n.now
			n.end(contract.Outcome{Phase: api.PhaseRecovered, Reset: &contract.ResetSpan{GPUs: onA, From: second, Until: second.Add(time.Second / 4)}})
			n.view.Standing = []contract.Fault{{Source: contract.FromCondition, Trigger: contract.Trigger{NodeCondition: "GPUHang"}, At: second}}
			n.send()
		}, []string{xidA, hang}, Started},
		{"a condition that comes back after a quiet spell", func(n *node) {
			n.setHang(true)
			n.reset(both)
			n.setHang(false)
			n.pass(flapWindow)
			n.setHang(true)
		}, []string{hang, hang}, Started},
		{"a condition that comes back right after a release", func(n *node) {
			n.setHang(true)
			n.view.Quarantine = &contract.Quarantine{}
			n.reset(both)
			n.pass(time.Hour)
			n.setHang(false)
			n.view.Quarantine = nil
			n.setHang(true)
		}, []string{hang, hang}, Started},
		{"an alert that repeats for a month", func(n *node) {
			alert := n.alert(gpuA)
			n.send(alert)
			n.end(contract.Outcome{Phase: api.PhaseCanceled})
			for range 30 {
				n.pass(24 * time.Hour)
				n.send(alert)
			}
		}, []string{"alert " + gpuA}, Started},
		{"an alert that came back and was resolved", func(n *node) {
			n.send(n.alert(gpuA))
			n.reset(onA)
			n.pass(3 * time.Minute)
			back := n.alert(gpuA)
			n.send(back)
			back.Resolved = true
			n.send(back)
			n.pass(time.Hour)
		}, []string{"alert " + gpuA}, Flapping},
		{"a rule that only reported begins to act", func(n *node) {
			n.use("rules: [{name: hang, when: {nodeCondition: GPUHang}, gpus: [all], action: report}]")
			n.setHang(true)
			n.use(rules)
			n.send()
		}, []string{hang}, Started},
		{"a rule that is removed while its fault waits", func(n *node) {
			n.send(n.xid(119, gpuA))
			n.send(n.xid(119, gpuB))
			n.use("")
			n.reset(onA)
		}, []string{xidA}, NoRule},
		{"a worker that lacks the rule gets one more try", func(n *node) {
			n.setHang(true)
			n.end(contract.Outcome{Phase: api.PhaseFailed, Kind: api.ErrorBadInput})
			n.pass(policyPropagation)
		}, []string{hang, hang}, Started},
		{"a quarantined node", func(n *node) {
			n.view.Quarantine = &contract.Quarantine{GPUs: onA}
			n.send(n.xid(119, gpuB))
		}, nil, Quarantined},
		{"a quarantined GPU beside a good one", func(n *node) {
			n.view.Quarantine = &contract.Quarantine{GPUs: onA, DevicesOnly: true}
			n.send(n.xid(119, gpuA), n.xid(119, gpuB))
		}, []string{xidB}, Started},
		{"a new machine under the same name has no past", func(n *node) {
			n.send(n.xid(79, gpuA))
			n.reset(both)
			n.view.NodeUID = "second"
			n.send(n.xid(79, gpuA))
			n.end(contract.Outcome{}) // it hears once more of the old one's recovery
		}, []string{"lost " + gpuA, "lost " + gpuA}, Started},
	} {
		t.Run(tc.name, func(t *testing.T) {
			n := newNode(t)
			tc.play(n)
			assert.Equal(t, tc.want, n.summary())
			require.NotEmpty(t, n.actions)
			assert.Equal(t, tc.last, n.actions[len(n.actions)-1], "%v", n.actions)
		})
	}
}

func TestEachRuleHasItsOwnWindow(t *testing.T) {
	n := newNode(t)
	fault := func(xid int, thenWait time.Duration) {
		if n.send(n.xid(xid, gpuA)); len(n.Open) > 0 {
			n.reset([]string{gpuA})
		}
		n.pass(thenWait)
	}
	fault(79, 0)
	for range 6 {
		fault(119, 31*time.Minute) // never three within an hour
	}
	require.Nil(t, n.view.Quarantine)

	fault(79, 0) // the shorter window has not made it forget

	require.NotNil(t, n.view.Quarantine)
	assert.Equal(t, "rule lost has reached its limit of 1 recoveries in 24h, and the fault is back: Xid 79", Reason(n.orders[7]))
	n.view.Quarantine = nil
	fault(79, 25*time.Hour)
	assert.Equal(t, "lost "+gpuA, n.summary()[8], "after the release the count begins afresh")
	assert.Zero(t, n.Wake(n.now), "nothing is left to remember")
}

func TestAFloodLeavesTheStateSmallAndWhatStandsRemembered(t *testing.T) {
	n := newNode(t)
	n.setHang(true)
	refused := 0
	for i := range 3000 {
		id := fmt.Sprintf("%04x:00:00.0", i)
		for _, f := range []contract.Fault{n.alert(id), FromAgent(contract.FromKernel, gpu.Fault{ID: id, Xid: 119, GPU: gpu.Address(id), At: n.now})} {
			if f.Text = strings.Repeat("long ", 1000); n.Receive(f) != nil {
				refused++
			}
		}
		if i%1500 == 1499 {
			n.look()
		}
	}
	carried, err := json.Marshal(n.State)
	require.NoError(t, err)
	assert.Less(t, len(carried), 400<<10)
	assert.Positive(t, refused)
	assert.Contains(t, n.actions, Overflow)
	assert.GreaterOrEqual(t, n.findStanding(n.view.Standing[0]), 0)
}

func TestASignalThatIsNoFaultIsRefused(t *testing.T) {
	var s State
	assert.ErrorContains(t, s.Receive(contract.Fault{Source: "mine"}), `"mine" is not a source`)
	assert.ErrorContains(t, s.Receive(contract.Fault{Source: contract.FromAlert, GPU: "3"}), "is an index")
	assert.Empty(t, s.Inbox)
}

// Whatever the order of events: one recovery at a time, never past a limit, no
// fault after its GPU's last reset left unanswered or unfenced, and in the end nothing remembered.
func TestAnyStoryKeepsThePromises(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := newNode(t)
		n.use("rules: [{name: xid, when: {xid: reset}, limit: {runs: 3, per: 1h}}, {name: hang, when: {nodeCondition: GPUHang}, gpus: [all], limit: {runs: 99}}]")
		broken := map[string]bool{}
		ends := map[string][]time.Time{}
		finish := func() {
			order := n.Open[0].Order
			gpus := order.GPUs
			if gpus[0] == gpu.All {
				gpus = []string{gpuA, gpuB}
			}
			for _, id := range gpus {
				delete(broken, id)
			}
			for _, id := range order.GPUs {
				ends[id] = append(ends[id], n.now.Add(10*time.Second))
			}
			n.reset(gpus)
		}
		t.Repeat(map[string]func(*rapid.T){
			"xid": func(t *rapid.T) {
				id := rapid.SampledFrom([]string{gpuA, gpuB}).Draw(t, "gpu")
				broken[id] = true
				n.send(n.xid(rapid.SampledFrom([]int{48, 119}).Draw(t, "xid"), id))
			},
			"condition": func(*rapid.T) { n.setHang(n.view.Standing == nil) },
			"wait":      func(t *rapid.T) { n.pass(time.Duration(rapid.IntRange(1, 1800).Draw(t, "seconds")) * time.Second) },
			"finish": func(*rapid.T) {
				if len(n.Open) > 0 {
					finish()
				}
			},
			"fail": func(*rapid.T) {
				if len(n.Open) > 0 {
					n.end(contract.Outcome{Phase: api.PhaseFailed})
				}
			},
			"": func(t *rapid.T) { n.checkPromises(t, broken, ends) },
		})
		n.setHang(false)
		for n.pass(lastBackoff); len(n.Open) > 0; {
			finish()
		}
		if n.view.Quarantine == nil {
			assert.Empty(t, broken, "a fault was lost")
		}
		n.pass(24 * time.Hour)
		assert.Zero(t, n.Wake(n.now))
	})
}

func TestRepeatsOfOneFaultInAnyOrderAreOneRecovery(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := newNode(t)
		echoes := []contract.Fault{n.xid(79, gpuA), n.xid(119, gpuA), n.alert(gpuA), n.alert(uuidA)}
		for _, f := range rapid.SliceOfN(rapid.SampledFrom(slices.Clone(echoes)), 1, 12).Draw(t, "reports") {
			if n.send(f); len(n.Open) > 0 && rapid.Bool().Draw(t, "ends") {
				n.reset([]string{gpuA})
			}
			n.pass(time.Duration(rapid.IntRange(0, 7200).Draw(t, "seconds")) * time.Second)
		}
		assert.Len(t, n.orders, 1)
	})
}

// checkPromises also releases a quarantine.
func (n *node) checkPromises(t *rapid.T, broken map[string]bool, ends map[string][]time.Time) {
	require.LessOrEqual(t, len(n.Open), 1)
	if n.view.Quarantine != nil {
		for _, id := range n.orders[len(n.orders)-1].GPUs {
			require.GreaterOrEqual(t, len(ends[id]), 3, "quarantined within the limit")
			delete(ends, id)
		}
		n.view.Quarantine = nil
		clear(broken)
	}
	require.False(t, len(broken) > 0 && n.view.Fence == nil, "a broken GPU is not fenced")
	require.False(t, len(broken) == 0 && n.view.Standing == nil && n.view.Fence != nil, "a fence has outlived its cause")
	for _, id := range []string{gpuA, gpuB} {
		for i := 3; i < len(ends[id]); i++ {
			require.GreaterOrEqual(t, ends[id][i].Sub(ends[id][i-3]), time.Hour, "past the limit")
		}
	}
}
