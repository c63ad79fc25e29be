package triage

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

var byAnn = api.Intent{User: "ann"}

func (n *node) cancelFaults(awaitingView ...contract.Fault) {
	n.Note(contract.Look{Dismiss: true})
	n.NoteCancel(byAnn, awaitingView)
}

func TestACancelDropsTheFaultsThatNoWorkerHasRead(t *testing.T) {
	n := newNode(t)
	alert := n.alert(gpuB)
	hang := contract.Fault{Source: contract.FromCondition, Trigger: contract.Trigger{NodeCondition: "GPUHang"}, At: n.now}
	n.view.Standing, hang.Sighting = []contract.Fault{hang}, contract.SeenRising
	n.Note(contract.Look{Sightings: []contract.Fault{hang}})
	for _, f := range []contract.Fault{n.xid(119, gpuA), n.xid(74, gpuA), alert} {
		require.NoError(t, n.Receive(f))
	}

	n.cancelFaults()
	n.look()

	assert.ElementsMatch(t, []Action{Dismissed, Dismissed, Dismissed, Reported}, n.actions)
	assert.Equal(t, byAnn, n.TakeCancel().Intent)
	assert.Nil(t, n.Cancel)
	n.pass(time.Hour)
	n.send(alert)
	assert.Empty(t, n.orders)
	assert.Zero(t, n.writes)
}

func TestAFaultThatComesAgainAfterACancelCounts(t *testing.T) {
	n := newNode(t)
	require.NoError(t, n.Receive(n.xid(119, gpuA)))
	n.cancelFaults()
	n.now = n.now.Add(time.Minute)
	n.send(n.xid(119, gpuA))
	assert.Len(t, n.orders, 1)
	assert.Zero(t, n.TakeCancel(), "nothing was given up")
}

func TestACancelDuringAViewReachesTheFaultsOnBothSidesOfIt(t *testing.T) {
	n := newNode(t)
	read := []contract.Fault{n.xid(119, gpuA)}
	require.NoError(t, n.Receive(n.xid(119, gpuB)))
	n.cancelFaults(read...)

	MatchView(&n.view, n.policy, "", Triggers(read))
	n.Take(read, n.view, n.now)
	first := n.TakeCancel()
	n.send()

	assert.Equal(t, []any{byAnn, []string{gpuA}}, []any{first.Intent, first.GPUs})
	assert.Zero(t, n.TakeCancel().Intent, "it is on record once")
	assert.Empty(t, n.orders)
}
