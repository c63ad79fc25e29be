package triage

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

const shadowRules = "defaults: {mode: shadow}\n" + rules

func (n *node) lookInShadow(share Share) {
	shadow := n.InShadow()
	if shadow.Take(share.Received, share.View, n.now); shadow.Due(n.now) {
		if order, _ := shadow.Plan(share.View, nil, n.now); order != nil {
			n.shadows = append(n.shadows, order.Rule.Name+map[bool]string{true: " over"}[order.OverLimit])
			shadow.Open = append(shadow.Open, contract.OpenRecovery{Owner: contract.Owner{Run: n.now.String()}, Order: order})
			shadow.EndShadow(n.now.String(), n.shadowEnds, order.GPUs, n.now)
		}
	}
	n.DropIdleShadow(n.now)
}

func (n *node) switchTo(policy string) {
	n.use(policy)
	n.send()
}

func shadowNode(t *testing.T) *node {
	n := newNode(t)
	n.use(shadowRules)
	return n
}

func (n *node) xidEachMinute(xid, minutes int) {
	for range minutes {
		n.send(n.xid(xid, gpuA))
		n.pass(time.Minute)
	}
}

func TestAShadowKeepsToItsLimitAndSpendsNoRealOne(t *testing.T) {
	n := shadowNode(t)
	n.xidEachMinute(119, 30)
	n.send(n.xid(74, gpuA))
	assert.Equal(t, []string{"xid", "xid", "xid over"}, n.shadows)
	assert.Empty(t, n.actions, "a decision makes an event, a metric and a note in the record")
	assert.Zero(t, n.writes)

	n.switchTo(rules)
	assert.Empty(t, n.orders, "past kernel lines start nothing")
	n.send(n.xid(119, gpuA))
	assert.Equal(t, []string{"xid " + gpuA}, n.summary())
}

func TestAShadowThatQuarantinesOrFailsIsNoStream(t *testing.T) {
	n := shadowNode(t)
	n.xidEachMinute(64, 30)
	n.shadowEnds = api.WouldFail
	n.xidEachMinute(119, 25)
	assert.Equal(t, []string{"remap", "xid", "xid", "xid"}, n.shadows, "failures count towards no limit")

	n.pass(24 * time.Hour)
	assert.Nil(t, n.Shadow)
	assert.Zero(t, n.Wake(n.now))
}

func TestAStandingFaultIsShadowedOnceAndRecoveredOnceActive(t *testing.T) {
	for name, raise := range map[string]func(*node){
		"hang":  func(n *node) { n.setHang(true) },
		"alert": func(n *node) { n.send(n.alert(gpuA)) },
	} {
		n := shadowNode(t)
		raise(n)
		n.pass(4 * time.Hour)
		n.send()
		require.Equal(t, []string{name}, n.shadows)
		require.Zero(t, n.writes)

		n.switchTo(rules)
		require.Len(t, n.orders, 1, name)
		assert.NotNil(t, n.view.Fence)

		n.reset([]string{gpuA})
		n.switchTo(shadowRules)
		n.pass(time.Hour)
		n.switchTo(rules)
		n.pass(time.Hour)
		assert.Len(t, n.orders, 1, "the reset has answered %s", name)
		assert.Len(t, n.shadows, 1)
	}
}

func TestAnAlertThatMayHaveEndedWaitsToBeSentAgain(t *testing.T) {
	n := shadowNode(t)
	alert := n.alert(gpuA)
	n.send(alert)
	n.pass(2 * alertFresh)
	n.switchTo(rules)
	require.Empty(t, n.orders)
	n.send(alert)
	assert.Len(t, n.orders, 1)
}

func TestAFaultThatWaitsIsNotLostWhenItsRuleTurnsActive(t *testing.T) {
	n := shadowNode(t)
	require.NoError(t, n.Receive(n.xid(119, gpuA)))
	n.look()
	n.switchTo(rules)
	assert.Len(t, n.orders, 1)
	assert.Empty(t, n.shadows)
}

func TestTurningToShadowLiftsTheFenceAndWithdraws(t *testing.T) {
	for name, raise := range map[string]func(*node){
		"xid":   func(n *node) { n.send(n.xid(119, gpuA)) },
		"hang":  func(n *node) { n.setHang(true) },
		"alert": func(n *node) { n.send(n.alert(gpuA)) },
	} {
		queued := newNode(t)
		raise(queued)
		queued.switchTo(shadowRules)
		assert.Equal(t, []Action{Shadowed}, queued.withdrawn)
		queued.end(contract.Outcome{Phase: api.PhaseCanceled, Withdrawn: true})

		backingOff := newNode(t)
		raise(backingOff)
		backingOff.end(contract.Outcome{Phase: api.PhaseFailed})
		require.NotNil(t, backingOff.view.Fence)
		backingOff.switchTo(shadowRules)

		for _, n := range []*node{queued, backingOff} {
			assert.Nil(t, n.view.Fence, name)
			n.pass(time.Hour)
			assert.Equal(t, []string{name}, n.shadows)
			assert.Len(t, n.orders, 1)
		}
	}
}

func TestAFaultThatComesBackToTheShadowUnansweredGetsAnotherRun(t *testing.T) {
	n := shadowNode(t)
	n.setHang(true)
	n.switchTo(rules)
	n.switchTo(shadowRules)
	n.end(contract.Outcome{Phase: api.PhaseCanceled, Withdrawn: true})
	assert.Equal(t, []string{"hang", "hang"}, n.shadows)
}

func TestAnActiveAndAShadowRuleLeaveEachOtherAlone(t *testing.T) {
	n := newNode(t)
	n.use(strings.Replace(rules, "name: lost,", "name: lost, mode: shadow,", 1))
	n.send(n.xid(79, gpuA), n.xid(119, gpuA))
	assert.Equal(t, []string{"xid " + gpuA}, n.summary(), "the heavier rule is only a shadow")
	assert.Len(t, n.view.Fence.Causes, 1)

	n.send(n.xid(79, gpuB))
	assert.Equal(t, []string{"lost", "lost"}, n.shadows, "the open recovery holds no shadow up")
	assert.Empty(t, n.withdrawn)
}

func TestAReasonOfAShadowRuleDoesNotClearACondition(t *testing.T) {
	n := newNode(t)
	n.use(`rules:
- {name: ring, when: {nodeCondition: GPUHang, reason: Ring}, gpus: [all]}
- {name: other, when: {nodeCondition: GPUHang}, gpus: [all], mode: shadow}`)
	n.view.Standing = []contract.Fault{{Source: contract.FromCondition, Trigger: contract.Trigger{NodeCondition: "GPUHang", Reason: "Ring"}, At: n.now}}
	n.send()
	n.view.Standing[0].Trigger.Reason = "Other"
	n.send()
	assert.Equal(t, []string{"other"}, n.shadows)
	assert.Empty(t, n.withdrawn)
	assert.NotNil(t, n.view.Fence)
}

func TestANarrowerShadowRuleTakesNothingFromAnActiveOne(t *testing.T) {
	const active = `rules:
- {name: xid, when: {xid: reset}}
- {name: check, when: {check: any}}
- {name: hang, when: {nodeCondition: GPUHang}, gpus: [all]}
`
	const both = active + `- {name: xid-119, when: {xid: 119}, methods: [reboot], mode: shadow}
- {name: check-aer, when: {check: aer}, mode: shadow}
- {name: hang-ring, when: {nodeCondition: GPUHang, reason: Ring}, gpus: [all], mode: shadow}`
	for rule, raise := range map[string]func(*node){
		"xid-119": func(n *node) { n.send(n.xid(119, gpuA)) },
		"check-aer": func(n *node) {
			n.send(contract.Fault{Source: contract.FromCheck, Trigger: contract.Trigger{Check: "aer"}, GPU: gpuA, At: n.now})
		},
		"hang-ring": func(n *node) {
			n.view.Standing = []contract.Fault{{Source: contract.FromCondition, Trigger: contract.Trigger{NodeCondition: "GPUHang", Reason: "Ring"}, At: n.now}}
			n.send()
		},
	} {
		plain, watched := newNode(t), newNode(t)
		plain.use(active)
		watched.use(both)
		for _, n := range []*node{plain, watched} {
			raise(n)
			n.pass(time.Minute)
			n.send()
			require.Len(t, n.orders, 1, rule)
		}
		assert.Equal(t, []string{rule}, watched.shadows)
		assert.Equal(t, []any{plain.orders, plain.actions, plain.view.Fence, plain.Unmatched}, []any{watched.orders, watched.actions, watched.view.Fence, watched.Unmatched})
		assert.Empty(t, watched.withdrawn)

		watched.switchTo("defaults: {mode: shadow}\n" + both)
		assert.Equal(t, []Action{Shadowed}, watched.withdrawn, "the wider rule has turned to shadow mode behind %s", rule)
	}
}

func TestRemovingAShadowRuleReportsNoFaultTwice(t *testing.T) {
	n := newNode(t)
	n.use(rules + "\n- {name: narrow, when: {xid: 119}, mode: shadow}")
	n.send(n.xid(119, gpuA))
	n.Shadow.Pending, n.Shadow.NotBefore = n.orders[0].Faults, n.now.Add(time.Minute) // as while the agent is asked
	n.switchTo(rules)
	assert.Empty(t, n.Pending)
}
