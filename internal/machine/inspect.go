package machine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/bounded"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/pci"
)

// Inspect pins ids to GPUs, and works out which of the methods can reset them
// and what each reaches. It changes nothing. An error that no retry cures is a *gpu.RefusalError.
func (m *Machine) Inspect(ctx context.Context, ids []string, methods []api.Method) (gpu.Inspection, error) {
	ids, err := gpu.ParseIDs(ids)
	if err != nil {
		return gpu.Inspection{}, refuse("%v", err)
	}
	return look(ctx, m, func(ctx context.Context, inv inventory) (gpu.Inspection, error) {
		targets, err := inv.resolve(ids)
		if err != nil {
			return gpu.Inspection{}, err
		}
		ladder, err := m.ladder(ctx, inv, targets, methods)
		if err != nil {
			return gpu.Inspection{}, err
		}
		found := gpu.Inspection{BootID: inv.bootID, Targets: targets.Addresses(), Ladder: ladder, Assigned: m.assigned(ctx, inv)}
		for _, card := range inv.tree.GPUs() {
			found.Devices = append(found.Devices, m.device(inv, card))
		}
		return found, nil
	})
}

// Survey lists every GPU with the methods that could be used on it now.
func (m *Machine) Survey(ctx context.Context) ([]gpu.SurveyItem, error) {
	return look(ctx, m, func(ctx context.Context, inv inventory) ([]gpu.SurveyItem, error) {
		return inParallel(inv.tree.GPUs(), func(card pci.Function) gpu.SurveyItem {
			item := gpu.SurveyItem{
				Device: m.device(inv, card), Model: cmp.Or(inv.details[card.Address].Model, m.bus.ID(card.Address)),
				Methods: []api.Method{}, Reach: map[api.Method][]gpu.Address{},
			}
			for _, method := range gpu.Methods() {
				if p, err := m.plan(ctx, inv, pci.Tree{card}, method); err == nil {
					item.Methods, item.Reach[method] = append(item.Methods, method), p.reached.GPUs().Addresses()
				}
			}
			return item
		}), nil
	})
}

// look studies the hardware, unless a reset is changing it.
func look[T any](ctx context.Context, m *Machine, study func(context.Context, inventory) (T, error)) (T, error) {
	var none T
	if reason := m.busy(); reason != "" {
		return none, refuse("%s", reason)
	}
	return bounded.Call(ctx, m.looks, "inspect the GPUs", lookLimit, func(ctx context.Context) (T, error) {
		inv, err := m.takeInventory(ctx)
		if err != nil {
			return none, err
		}
		return study(ctx, inv)
	})
}

func (m *Machine) ladder(ctx context.Context, inv inventory, targets pci.Tree, methods []api.Method) ([]gpu.Rung, error) {
	if len(methods) == 0 {
		methods = []api.Method{api.MethodAuto}
	}
	var wanted []api.Method
	for _, method := range methods {
		if method == api.MethodAuto {
			wanted = append(wanted, m.autoMethods(inv, targets)...)
		} else {
			wanted = append(wanted, method)
		}
	}
	var rungs []gpu.Rung
	var reasons []string
	for i, method := range wanted {
		if slices.Contains(wanted[:i], method) {
			continue
		}
		p, err := m.plan(ctx, inv, targets, method)
		if err == nil {
			err = m.checkPartners(ctx, p)
		}
		if err != nil {
			reasons = append(reasons, fmt.Sprintf("%.32s: %v", method, err))
			continue
		}
		rungs = append(rungs, gpu.Rung{Method: method, Affected: p.reached.GPUs().Addresses(), Timeout: p.timeout})
	}
	if len(rungs) == 0 {
		return nil, refuse("cannot reset %s by %s", strings.Join(gpu.Strings(targets.Addresses()), ", "), strings.Join(reasons, "; nor by "))
	}
	return rungs, nil
}

func (m *Machine) autoMethods(inv inventory, targets pci.Tree) []api.Method {
	// Healthy firmware is never rewritten just because a neighbour's is broken.
	if !slices.ContainsFunc(targets, func(f pci.Function) bool { return inv.details[f.Address].NeedsFirmware == "" }) {
		return []api.Method{api.MethodReflash}
	}
	// Each rung has to suit every target, so the first one's ladder will do.
	return append(m.vendors.Of(targets[0]).Ladder(), api.MethodReboot)
}
