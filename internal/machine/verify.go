package machine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/bounded"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/pci"
)

// Verify compares GPUs with what inspection found, in one pass. It lists only the checks that ran.
func (m *Machine) Verify(ctx context.Context, before []gpu.Device) []api.Check {
	if reason := m.busy(); reason != "" {
		return []api.Check{{Name: "reset-ended", Detail: reason}}
	}
	tree, err := m.bus.Scan()
	if err != nil {
		return []api.Check{{Name: "config-space", Detail: err.Error()}}
	}
	return slices.Concat(inParallel(before, func(device gpu.Device) []api.Check {
		checks, err := bounded.Call(ctx, m.looks, "check the GPU", lookLimit, func(ctx context.Context) ([]api.Check, error) {
			return m.check(ctx, tree, device), nil
		})
		if err != nil {
			checks = []api.Check{{Name: "responds", Detail: err.Error()}}
		}
		for i := range checks {
			checks[i].GPU = string(device.Address)
		}
		return checks
	})...)
}

func (m *Machine) check(ctx context.Context, tree pci.Tree, before gpu.Device) []api.Check {
	card, ok := tree.GPUs().Find(before.Address)
	if !ok {
		return []api.Check{{Name: "config-space", Detail: "the kernel does not list the GPU"}}
	}
	if err := m.bus.Answers(card.Address); err != nil {
		return []api.Check{{Name: "config-space", Detail: err.Error()}}
	}
	checks := []api.Check{{Name: "config-space", Passed: true}}
	if before.Driver != "" {
		checks = append(checks, driverCheck(before.Driver, card.Driver))
	}
	if before.LinkWidth > 0 {
		width := m.bus.LinkWidth(card.Address)
		checks = append(checks, api.Check{Name: "link-width", Passed: width >= before.LinkWidth, Detail: fmt.Sprintf("x%d, was x%d", width, before.LinkWidth)})
	}
	if len(before.Functions) > 0 {
		check := api.Check{Name: "functions", Passed: true}
		missing := slices.DeleteFunc(slices.Clone(before.Functions), func(a gpu.Address) bool { _, ok := tree.Find(a); return ok })
		if len(missing) > 0 {
			check.Passed, check.Detail = false, "not back: "+strings.Join(gpu.Strings(missing), ", ")
		}
		checks = append(checks, check)
	}
	return append(checks, m.vendors.Of(card).Check(ctx, before)...)
}

func driverCheck(was, is string) api.Check {
	switch is {
	case was:
		return api.Check{Name: "driver", Passed: true, Detail: is}
	case "":
		return api.Check{Name: "driver", Detail: "none is bound; it was " + was}
	}
	return api.Check{Name: "driver", Detail: is + " is bound; it was " + was}
}
