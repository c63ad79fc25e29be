package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/record"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// identifyTimeout covers the wait for an agent, and gives up on a worker that has just died.
const identifyTimeout = 15 * time.Second

// cardName is how someone names a GPU. One field is set.
type cardName struct{ address, uuid, serial string }

func parseCardName(raw, node string) (cardName, error) {
	if uuid, ok := gpu.ParseUUID(raw); ok {
		return cardName{uuid: uuid}, nil
	}
	if address, err := gpu.ParseAddress(raw); err == nil {
		if node == "" {
			return cardName{}, fmt.Errorf("an address needs its node: gpu-recovery history NODE --gpu %s", address)
		}
		return cardName{address: string(address)}, nil
	}
	if serial, ok := gpu.ParseSerial(raw); ok {
		return cardName{serial: serial}, nil
	}
	return cardName{}, fmt.Errorf("--gpu: %.64q is not one GPU's UUID, serial, or PCI address such as 0000:3b:00.0", raw)
}

// recordOf returns an empty record for a card that has none.
func (r remote) recordOf(cmd *cobra.Command, node string, name cardName) (api.GPURecord, error) {
	ctx := cmd.Context()
	if name.address != "" {
		return r.recordAt(cmd, node, name.address)
	}
	found, err := r.readRecord(ctx, api.Card{UUID: name.uuid, Serial: name.serial})
	if err != nil || len(found.Entries) > 0 {
		return found, err
	}
	id := cmp.Or(name.uuid, name.serial)
	others, err := r.recordsWhere(ctx, func(card api.Card) bool { return record.Names(id, card) })
	switch {
	case len(others) > 0:
		return lastWritten(others), nil
	case err == nil && name.serial != "": // it may as well be a mistyped UUID
		err = fmt.Errorf("%.64q is not a UUID or a PCI address, and no GPU with that serial has a record", name.serial)
	}
	return found, err
}

// recordAt asks the agent which card is at an address, since one that replaced another starts clean.
func (r remote) recordAt(cmd *cobra.Command, node, address string) (api.GPURecord, error) {
	ctx := cmd.Context()
	asking, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	var seen []contract.SeenCard
	_ = r.runAndWait(asking, contract.IdentifyWorkflow, "identify-"+node, node, &seen) // without a worker, too, none are seen
	card := api.Card{Address: address}
	there := record.Find(seen, address)
	if len(there) > 0 {
		card = there[0]
	}
	if card.Node = node; card.UUID != "" || card.Serial != "" {
		return r.readRecord(ctx, card)
	}
	known, err := r.recordsOf(ctx, node)
	if err != nil {
		return api.GPURecord{}, err
	}
	if len(seen) == 0 {
		cmd.PrintErrf("No agent of %s answered, so this is the card that was last seen at %s.\n", node, address)
	}
	for _, place := range []string{card.Address, gpu.All} {
		if found := slices.DeleteFunc(slices.Clone(known), func(k api.GPURecord) bool { return k.Address != place }); len(found) > 0 && (place != gpu.All || len(seen) == 0) {
			return lastWritten(found), nil
		}
	}
	if len(seen) > 0 && len(there) == 0 {
		addresses := text.Map(seen, func(c contract.SeenCard) string { return c.Address })
		return api.GPURecord{}, errors.New(node + " has no GPU " + address + "; its GPUs are " + text.List(addresses, 16))
	}
	return r.readRecord(ctx, card)
}

func (r remote) readRecord(ctx context.Context, card api.Card) (api.GPURecord, error) {
	found, _, err := temporalx.ReadRecord(ctx, r, card)
	if err != nil {
		return api.GPURecord{}, fmt.Errorf("reading the record of %s: %w", record.Label(card), err)
	}
	if len(found.Entries) == 0 || card.Address != "" {
		found.Card = card
	}
	return found.View(time.Now()), nil
}

// lastWritten goes by what was not a release, since that may follow the card's removal.
func lastWritten(records []api.GPURecord) api.GPURecord {
	last := func(r api.GPURecord) (at time.Time) {
		for _, e := range r.Entries {
			if e.Kind != api.EntryRelease {
				at = e.At
			}
		}
		return at
	}
	return slices.MaxFunc(records, func(a, b api.GPURecord) int { return last(a).Compare(last(b)) })
}

func recordText(r api.GPURecord) string {
	var totals, standing, quarantined string
	if t := r.Totals; len(r.Entries) > 0 {
		totals = fmt.Sprintf("faults %d, recoveries %d, resets %d, quarantines %d, releases %d", t.Faults, t.Recoveries, t.Resets, t.Quarantines, t.Releases)
	}
	if r.RepeatOffender {
		standing = fmt.Sprintf("repeat offender, with %d recoveries in %s", r.Recent, r.Per)
	}
	if r.Quarantined {
		quarantined = "yes"
	}
	head := fields("UUID", r.UUID, "Serial", r.Serial, "Model", r.Model, "Node", r.Node, "Address", r.Address,
		"Totals", totals, "Quarantined", quarantined, "Flagged", standing)
	if len(r.Entries) == 0 {
		return head + "Nothing is on record for this GPU.\n"
	}
	rows := [][]string{{"TIME", "WHAT", "NODE", "ADDRESS", "WORKFLOW", "DETAIL"}}
	for _, e := range r.Entries {
		rows = append(rows, []string{e.At.UTC().Format(time.RFC3339), entryTitle(e), e.Node, e.Address, e.WorkflowID, entryDetail(e)})
	}
	var left string
	if r.Dropped > 0 {
		left = strconv.Itoa(r.Dropped) + " older entries are not shown.\n"
	}
	return head + "\n" + table(rows...) + left
}

func entryTitle(e api.RecordEntry) string {
	switch e.Kind {
	case api.EntryFault:
		return "fault " + e.Trigger
	case api.EntryReset:
		return fmt.Sprintf("reset %s: %s", e.Method, e.Outcome)
	case api.EntryRecovery:
		return "recovery: " + e.Outcome
	default:
		return string(e.Kind)
	}
}

func entryDetail(e api.RecordEntry) string {
	var remarks []string
	if e.User != "" {
		remarks = append(remarks, "by "+e.User)
	}
	if e.Rule != "" {
		remarks = append(remarks, "rule "+e.Rule)
	}
	if e.Planned {
		remarks = append(remarks, "rollout")
	}
	if e.NodeWide {
		remarks = append(remarks, "all of the node's GPUs")
	}
	if e.Repeats > 0 {
		remarks = append(remarks, fmt.Sprintf("%d times until %s", 1+e.Repeats, e.Until.UTC().Format(time.RFC3339)))
	}
	switch {
	case len(remarks) == 0:
		return e.Reason
	case e.Reason == "" && e.User != "":
		return strings.Join(remarks, "; ")
	}
	return e.Reason + " (" + strings.Join(remarks, "; ") + ")"
}
