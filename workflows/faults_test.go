package workflows

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

// faultSaga is one node whose recoveries take ten minutes, and reset what they were asked to.
type faultSaga struct {
	*saga
	mu          sync.Mutex
	standing    []contract.Fault
	started     []api.Request
	endsAt      time.Duration
	quarantines []string
}

func newFaultSaga(t *testing.T) *faultSaga {
	p, err := policy.Parse([]byte(`rules:
- {name: quick, when: {xid: 119}, limit: {runs: 2, per: 1h}}
- {name: slow, when: {xid: 48}, limit: {runs: 1, per: 24h}}
- {name: warm, when: {xid: 74}, action: report}
- {name: hang, when: {nodeCondition: GPUHang}, gpus: [all]}`))
	require.NoError(t, err)
	s := &faultSaga{saga: newSaga(t)}
	s.recovery = func(ctx workflow.Context, r api.Request) error {
		s.mu.Lock()
		s.started, s.endsAt = append(s.started, r), s.elapsed()+10*time.Minute
		s.mu.Unlock()
		return workflow.Sleep(ctx, 10*time.Minute)
	}
	s.activities["ViewFaults"] = func(in contract.ViewInput) (contract.FaultView, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return contract.FaultView{NodeUID: "uid", Standing: s.standing, Rules: triage.Match(p, append(in.Triggers, triage.Triggers(s.standing)...))}, nil
	}
	s.activities["AwaitOutcome"] = func(ctx context.Context, _ contract.Owner) (contract.Outcome, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		end := s.began.Add(s.endsAt)
		reset := &contract.ResetSpan{GPUs: s.started[len(s.started)-1].GPUs, From: end.Add(-time.Minute), Until: end}
		return contract.Outcome{}, s.answerAt(ctx, s.endsAt, contract.Outcome{Phase: api.PhaseRecovered, EndedAt: end, Reset: reset})
	}
	s.activities["FenceNode"] = func(contract.FenceInput) error { return nil }
	s.activities["NoteForRecord"] = func(contract.Notes) error { return nil }
	s.activities["ListResets"] = func() ([]contract.Cover, error) { return nil, nil }
	s.activities["Quarantine"] = func(in contract.QuarantineInput) (bool, error) {
		s.quarantines = append(s.quarantines, in.Reason)
		return true, nil
	}
	return s
}

func (s *faultSaga) xid(when time.Duration, xid int, address string) contract.Fault {
	return contract.Fault{Source: contract.FromKernel, Trigger: contract.Trigger{Xid: xid}, GPU: address, At: s.began.Add(when), Text: "the line"}
}

func (s *faultSaga) xidAt(when time.Duration, xid int, address string) {
	s.at(when, func() { s.signal(contract.SignalFault, s.xid(when, xid, address)) })
}

func (s *faultSaga) run(first ...contract.Fault) {
	require.NoError(s.t, s.play(contract.FaultsWorkflow, func() []any { return []any{&triage.State{}} }, triage.State{Node: "n", Inbox: first}))
}

const faultyGPU, otherFaultyGPU = "0000:3b:00.0", "0000:af:00.0"

func TestLimitsOutliveEachContinueAsNew(t *testing.T) {
	s := newFaultSaga(t)
	for hour := time.Duration(0); hour < 20*time.Hour; hour += time.Hour {
		s.xidAt(hour+20*time.Minute, 119, faultyGPU)
		s.renewAt(hour+50*time.Minute, contract.SignalLook, nil)
	}
	s.xidAt(21*time.Hour, 48, faultyGPU)

	s.run(s.xid(0, 48, faultyGPU))

	assert.Equal(t, 21, s.runs)
	assert.Len(t, s.started, 21)
	assert.Equal(t, api.Request{Node: "n", GPUs: []string{faultyGPU}, Method: api.MethodAuto, Reason: "the line", Rule: "slow"}, s.started[0])
	assert.Equal(t, []string{"rule slow has reached its limit of 1 recoveries in 24h, and the fault is back: the line"}, s.quarantines)
}

func TestARecoveryAndTheFaultsBehindItOutliveAContinueAsNew(t *testing.T) {
	s := newFaultSaga(t)
	s.xidAt(time.Minute, 119, faultyGPU)
	s.xidAt(2*time.Minute, 119, otherFaultyGPU)
	s.renewAt(3*time.Minute, contract.SignalLook, nil)
	s.at(9*time.Minute, func() { assert.Len(t, s.started, 1) })

	s.run(s.xid(0, 119, faultyGPU))

	require.Len(t, s.started, 2)
	assert.Equal(t, []string{otherFaultyGPU}, s.started[1].GPUs)
	assert.InDelta(t, 80, s.elapsed().Minutes(), 1, "it ends when its last recovery leaves the rule's window")
}

func TestAConditionIsRememberedForAsLongAsItStands(t *testing.T) {
	const year = 365 * 24 * time.Hour
	s := newFaultSaga(t)
	s.standing = []contract.Fault{{Source: contract.FromCondition, Trigger: contract.Trigger{NodeCondition: "GPUHang"}}}
	s.at(year, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.standing = nil // and no worker says so
	})

	s.run()

	assert.Len(t, s.started, 1)
	assert.Greater(t, s.runs, 1)
	assert.WithinRange(t, s.env.Now(), s.began.Add(year), s.began.Add(year+7*time.Hour))
}

func TestAFaultThatNoRuleAnswersLeavesNothingBehind(t *testing.T) {
	s := newFaultSaga(t)

	s.run(s.xid(0, 13, faultyGPU))

	assert.Empty(t, s.started)
	assert.Less(t, s.elapsed(), time.Second)
}

func TestAFaultThatComesAsTheWorkflowWouldEndIsNotLost(t *testing.T) {
	s := newFaultSaga(t)
	view := s.activities["ViewFaults"].(func(contract.ViewInput) (contract.FaultView, error))
	var first sync.Once
	s.activities["ViewFaults"] = func(in contract.ViewInput) (contract.FaultView, error) {
		first.Do(func() { s.env.SignalWorkflowSkippingWorkflowTask(contract.SignalFault, s.xid(0, 119, faultyGPU)) })
		return view(in)
	}

	s.run(s.xid(0, 13, faultyGPU))

	assert.Len(t, s.started, 1)
}

func TestAFaultThatComesAsTheWorkflowContinuesAsNewIsNotLost(t *testing.T) {
	s := newFaultSaga(t)
	s.at(time.Minute, func() { s.signal("a mistyped signal", nil) })
	s.renewAt(20*time.Minute, contract.SignalFault, s.xid(20*time.Minute, 119, otherFaultyGPU))

	s.run(s.xid(0, 119, faultyGPU))

	assert.Len(t, s.started, 2)
}

func TestASlowEventHoldsNoFaultUpAndOutlivesAContinueAsNew(t *testing.T) {
	s := newFaultSaga(t)
	var writes atomic.Int32
	s.activities["Announce"] = func(ctx context.Context, _ contract.Announcement) error {
		writes.Add(1)
		return s.answerAt(ctx, 10*time.Second, nil)
	}
	s.xidAt(time.Second, 119, faultyGPU)
	s.at(4*time.Second, func() { assert.Len(t, s.started, 1) })
	s.renewAt(5*time.Second, contract.SignalLook, nil)

	s.run(s.xid(0, 74, otherFaultyGPU))

	assert.EqualValues(t, 2, writes.Load(), "the next run takes the write over")
}

func TestAFaultThatComesWhileAShadowRunNotifiesIsANewOne(t *testing.T) {
	s := newFaultSaga(t)
	p, err := policy.Parse([]byte("rules: [{name: xid, when: {xid: reset}, mode: shadow}]"))
	require.NoError(t, err)
	s.activities["ViewFaults"] = func(in contract.ViewInput) (contract.FaultView, error) {
		view := contract.FaultView{NodeUID: "uid"}
		triage.MatchView(&view, p, policy.DefaultPool, in.Triggers)
		return view, nil
	}
	var runs atomic.Int32
	s.shadow = func(ctx workflow.Context, in contract.ShadowInput) (api.Status, error) {
		runs.Add(1)
		status := api.Status{Affected: in.GPUs, EndedAt: workflow.Now(ctx), Shadow: &api.Shadow{Outcome: api.WouldReset}}
		return status, workflow.Sleep(ctx, time.Minute)
	}
	s.xidAt(30*time.Second, 119, faultyGPU)

	s.run(s.xid(0, 119, faultyGPU))

	assert.EqualValues(t, 2, runs.Load())
}
