package record

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

func TestTheRecorderKeepsWhatAPersonDidLast(t *testing.T) {
	var r Recorder
	receive := func(note contract.Note) { r.Receive(contract.Notes{Notes: []contract.Note{note}}) }
	at, ann := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), api.Intent{User: "ann", Reason: "reseated"}
	cancel := contract.ActionNote{Action: api.Action{Kind: api.ActionCancel, Intent: ann, At: at}}

	r.Receive(contract.Notes{Notes: []contract.Note{OfAction(cancel)}})
	assert.Equal(t, cancel.Action, r.LastAction)

	byHand := contract.Quarantine{Since: at.Add(time.Minute)}
	byHand.SetIntent(ann)
	receive(OfQuarantine(contract.Owner{}, byHand))
	assert.Equal(t, api.Action{Kind: api.ActionQuarantine, Intent: ann, At: byHand.Since}, r.LastAction)

	receive(Signed(OfRelease(contract.Owner{}, byHand, "all checks passed", at.Add(time.Hour)), ann))
	receive(OfAction(cancel)) // it comes late
	receive(OfQuarantine(contract.Owner{}, contract.Quarantine{Reason: "a rule's", Since: at.Add(2 * time.Hour)}))
	assert.Equal(t, api.Action{Kind: api.ActionRelease, Intent: ann, At: at.Add(time.Hour)}, r.LastAction)
}
