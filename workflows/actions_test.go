package workflows

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

var byAnn = api.Intent{User: "ann", Reason: "ticket 4711"}

func rawJSON(data string) converter.RawValue {
	return converter.NewRawValue(&commonpb.Payload{
		Metadata: map[string][]byte{converter.MetadataEncoding: []byte(converter.MetadataEncodingJSON)}, Data: []byte(data),
	})
}

// intentsOfPayloads has what each payload of a cancel or a pause says of its sender.
var intentsOfPayloads = map[string]api.Intent{
	`null`: {}, `"stop"`: {}, `[1]`: {}, `{"user":`: {}, `{"selector":"a=b"}`: {},
	`{"user":"ann","reason":"ticket\r\n4711","more":1}`: byAnn,
	`{"user":7,"reason":"why"}`:                         {Reason: "why"},
	`{"user":"` + strings.Repeat("a", 200) + `"}`:       {User: strings.Repeat("a", api.MaxUserBytes-3) + "..."},
}

func TestACancelActsWhateverItsPayload(t *testing.T) {
	for payload, want := range intentsOfPayloads {
		s := newStage(t)
		s.on("Evict").After(10*time.Minute).Return(contract.Report{}, nil)
		s.on("RecordAction").After(time.Second).Return(nil)
		s.at(time.Minute, func() { s.signal(api.SignalCancel, rawJSON(payload)) })

		status, kind := s.recover()

		assert.Equal(t, "Canceled", kind, payload)
		notes := inputsOf[contract.ActionNote](s, "RecordAction")
		if want == (api.Intent{}) {
			assert.Empty(t, status.Actions, payload)
			assert.Empty(t, notes, payload)
			continue
		}
		require.Len(t, notes, 1, payload)
		assert.Equal(t, []api.Action{notes[0].Action}, status.Actions, payload)
		assert.Equal(t, []any{want, "n", []string{string(gpuA)}}, []any{notes[0].Action.Intent, notes[0].Node, notes[0].GPUs}, payload)
	}
}

func TestAPauseActsWhateverItsPayload(t *testing.T) {
	for payload, want := range intentsOfPayloads {
		s := newPoolSaga(t, contract.PoolLimits{Concurrent: 1, Unavailable: 1})
		var recorded api.Intent
		s.activities["RecordAction"] = func(note contract.ActionNote) error {
			recorded = note.Action.Intent
			return nil
		}
		s.renewAt(time.Minute, api.SignalPause, rawJSON(payload))
		s.joinAt(2, contract.Ticket{Node: "a"})

		s.runFor(5 * time.Minute)

		assert.Empty(t, s.granted, payload)
		assert.Equal(t, want, recorded, payload)
	}
}

func TestAForceWithAnIntentIsIgnoredOnlyWhereAnEarlierReleaseDidSo(t *testing.T) {
	for _, version := range []workflow.Version{workflow.DefaultVersion, 1} {
		s := newStage(t)
		s.OnGetVersion("force-with-intent", workflow.DefaultVersion, 1).Return(version)
		s.on("Evict").After(10*time.Minute).Return(contract.Report{}, nil)
		s.on("RecordAction").Return(nil)
		s.at(time.Minute, func() { s.signal(api.SignalForce, api.Force{Now: true, Intent: byAnn}) })

		status, _ := s.recover()

		if assert.Equal(t, version == 1, status.Forced); version == 1 {
			require.Len(t, status.Actions, 1)
			assert.Equal(t, []any{api.ActionForceNow, byAnn}, []any{status.Actions[0].Kind, status.Actions[0].Intent})
		}
	}
}

func TestAnActionThatComesTwiceIsNotedOnce(t *testing.T) {
	s := newStage(t)
	s.on("Evict").After(10*time.Minute).Return(contract.Report{}, nil)
	s.on("RecordAction").Return(nil)
	pause := api.Action{Kind: api.ActionPause, Intent: byAnn, At: s.began}
	s.at(time.Minute, func() { s.signal(contract.SignalAction, pause) })
	s.at(2*time.Minute, func() { s.signal(contract.SignalAction, pause) })
	s.at(3*time.Minute, func() {
		s.signal(contract.SignalAction, api.Action{Kind: api.ActionCancel, Intent: byAnn, At: s.began})
	})
	s.at(4*time.Minute, func() { s.signal(api.SignalCancel, byAnn) })

	status, _ := s.recover()

	assert.Len(t, status.Actions, 2)
	assert.Len(t, s.started("RecordAction"), 2)
}

func TestARolloutKeepsItsActionsAndPassesItsCancelOn(t *testing.T) {
	s := newRolloutSaga(t, map[string]int{"p": 3}, map[string]int{"p": 1})
	var recalledBy []api.ActionKind
	s.activities["RecordAction"] = func(contract.ActionNote) error { return nil }
	s.activities["RecallRecovery"] = func(r contract.RolloutRecovery) (bool, error) {
		recalledBy = append(recalledBy, r.RecalledBy.Kind)
		return r.Recall == contract.RecallAlways, nil
	}
	s.renewAt(time.Minute, api.SignalPause, api.Intent{User: "bob"})
	s.at(2*time.Minute, func() { assert.Contains(t, s.status().Message, "paused by bob") })
	s.at(3*time.Minute, func() { s.signal(api.SignalCancel, byAnn) })
	s.at(4*time.Minute, func() { s.signal(api.SignalResume, api.Intent{User: "bob"}) })

	status, _ := s.run(0)

	assert.Len(t, status.Actions, 3)
	assert.Contains(t, status.Message, "canceled by ann: ticket 4711")
	assert.Equal(t, []api.ActionKind{api.ActionPause, api.ActionCancel}, recalledBy)
}

func TestASignalThatAnEarlierReleaseHandledDoesNotEndTheRecording(t *testing.T) {
	s := newStage(t)
	// A replay gives this to whatever is asked at that signal, and the SDK keeps it.
	for _, asked := range []string{"actions", "actions-20"} {
		s.OnGetVersion(asked, workflow.DefaultVersion, 1).Return(workflow.DefaultVersion)
	}
	s.on("Evict").After(10*time.Minute).Return(contract.Report{}, nil)
	s.on("RecordAction").Return(nil)
	s.at(time.Minute, func() {
		s.SetCurrentHistoryLength(20)
		s.signal(api.SignalApprove, api.Intent{User: "bob"})
	})
	s.at(2*time.Minute, func() {
		s.SetCurrentHistoryLength(30)
		s.signal(api.SignalCancel, byAnn)
	})

	status, _ := s.recover()

	require.Len(t, status.Actions, 1)
	assert.Equal(t, byAnn, status.Actions[0].Intent)
	assert.Len(t, s.started("RecordAction"), 1)
}
