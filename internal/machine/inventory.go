package machine

import (
	"context"
	"slices"
	"sync"

	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/pci"
	"github.com/gpu-recovery/gpu-recovery/internal/vendors"
	"github.com/gpu-recovery/gpu-recovery/internal/words"
)

// listLimit is how many devices or processes a message names.
const listLimit = 16

// inventory is the host's hardware at one moment.
type inventory struct {
	bootID  string
	tree    pci.Tree
	details map[gpu.Address]vendors.Details
}

func (m *Machine) takeInventory(ctx context.Context) (inventory, error) {
	bootID, err := m.bootID()
	if err != nil {
		return inventory{}, err
	}
	tree, err := m.bus.Scan()
	if err != nil {
		return inventory{}, err
	}
	inv := inventory{bootID: bootID, tree: tree, details: map[gpu.Address]vendors.Details{}}
	cards := tree.GPUs()
	for i, details := range inParallel(cards, func(card pci.Function) vendors.Details { return m.vendors.Of(card).Describe(ctx, card) }) {
		inv.details[cards[i].Address] = details
	}
	return inv, nil
}

func (m *Machine) device(inv inventory, card pci.Function) gpu.Device {
	details := inv.details[card.Address]
	return gpu.Device{
		Address:   card.Address,
		Vendor:    details.Vendor,
		UUID:      details.UUID,
		Driver:    card.Driver,
		LinkWidth: m.bus.LinkWidth(card.Address),
		Functions: inv.tree.PartsOf(card).Addresses(),
		State:     details.State,
	}
}

// resolve pins the IDs of a request to GPUs.
func (inv inventory) resolve(ids []string) (pci.Tree, error) {
	cards := inv.tree.GPUs()
	if len(cards) == 0 {
		return nil, refuse("this node has no GPU, so not %s", words.List(ids, listLimit))
	}
	if slices.Contains(ids, gpu.All) {
		return cards, nil
	}
	var addresses []gpu.Address
	for _, id := range ids {
		found := cards.Where(func(f pci.Function) bool { return string(f.Address) == id || inv.details[f.Address].UUID == id })
		if len(found) == 1 {
			addresses = append(addresses, found[0].Address)
			continue
		}
		known := words.List(gpu.Strings(cards.Addresses()), listLimit)
		if other, ok := inv.tree.Find(gpu.Address(id)); ok {
			return nil, refuse("%s is not a GPU; this node's GPUs are %s", other, known)
		}
		return nil, refuse("this node has no GPU %s; its GPUs are %s", id, known)
	}
	return cards.At(addresses), nil
}

// linked returns a GPU and all that must be reset together with it.
func (inv inventory) linked(card pci.Function) pci.Tree {
	group := []gpu.Address{card.Address}
	for i := 0; i < len(group); i++ {
		// A dead GPU reports no links, but its peers still report theirs to it.
		for other, details := range inv.details {
			isLinked := slices.Contains(details.Linked, group[i]) || slices.Contains(inv.details[group[i]].Linked, other)
			if isLinked && !slices.Contains(group, other) {
				group = append(group, other)
			}
		}
	}
	return inv.tree.At(group)
}

// inParallel keeps one slow GPU from adding its delay to every other's.
func inParallel[In, Out any](items []In, work func(In) Out) []Out {
	results := make([]Out, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { results[i] = work(item) })
	}
	all.Wait()
	return results
}
