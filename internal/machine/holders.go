package machine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/gpu-recovery/gpu-recovery/internal/bounded"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/holders"
	"github.com/gpu-recovery/gpu-recovery/internal/pci"
	"github.com/gpu-recovery/gpu-recovery/internal/vendors"
)

// role says what becomes of a holder during a reset.
type role int

const (
	// roleStranger has to go before the reset may begin.
	roleStranger role = iota
	// rolePaused is stopped by the agent itself.
	rolePaused
	// rolePartner takes part in a reset by the vendor's tool.
	rolePartner
)

type holder struct {
	gpu.Holder
	role role
}

// Holders returns the host processes that have one of the GPUs open, by PID.
// It leaves out the agent, and the clients that Reset deals with by itself.
func (m *Machine) Holders(ctx context.Context, gpus []gpu.Address) ([]gpu.Holder, error) {
	found, err := m.findHolders(ctx, gpus)
	return strangers(found), err
}

func strangers(found []holder) []gpu.Holder {
	return withRole(found, roleStranger)
}

// stillInTheWay returns the agent's own charges that would spoil a plan.
func stillInTheWay(found []holder, p plan) []gpu.Holder {
	if p.unbinds() {
		return withRole(found, rolePaused, rolePartner)
	}
	return withRole(found, rolePaused)
}

// checkPartners finds, before any drain, the holder that neither leaves nor suits the plan.
func (m *Machine) checkPartners(ctx context.Context, p plan) error {
	if !p.unbinds() {
		return nil
	}
	found, _ := m.findHolders(ctx, p.reached.GPUs().Addresses()) // the wait for holders reports an error
	if partners := withRole(found, rolePartner); len(partners) > 0 {
		return fmt.Errorf("%s holds %s: list its service under services in the agent's configuration", partners[0].Command, partners[0].GPU)
	}
	return nil
}

func withRole(found []holder, roles ...role) []gpu.Holder {
	var chosen []gpu.Holder
	for _, h := range found {
		if slices.Contains(roles, h.role) {
			chosen = append(chosen, h.Holder)
		}
	}
	return chosen
}

func (m *Machine) findHolders(ctx context.Context, gpus []gpu.Address) ([]holder, error) {
	return bounded.Call(ctx, m.looks, "look for processes that hold the GPUs", lookLimit, func(ctx context.Context) ([]holder, error) {
		// Without this, a proc that is not mounted would look like an idle host.
		if _, err := m.bootID(); err != nil {
			return nil, err
		}
		tree, err := m.bus.Scan()
		if err != nil {
			return nil, err
		}
		cards := tree.GPUs().At(gpus)
		uses := inParallel(cards, func(card pci.Function) vendors.Use {
			use := m.vendors.Of(card).Use(ctx, card)
			use.Nodes = append(use.Nodes, m.nodesOf(tree, card)...)
			return use
		})
		var nodes []holders.Node
		for _, use := range uses {
			nodes = append(nodes, use.Nodes...)
			if use.Elsewhere != nil {
				nodes = append(nodes, use.Shared)
			}
		}
		open, err := m.procs.Scan(ctx, nodes)
		if err != nil {
			return nil, err
		}
		var found []holder
		for i, card := range cards {
			found = append(found, m.holdersOf(card.Address, uses[i], open)...)
		}
		slices.SortFunc(found, func(a, b holder) int { return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(a.GPU, b.GPU)) })
		return found, nil
	})
}

func (m *Machine) holdersOf(address gpu.Address, use vendors.Use, open map[int][]holders.Node) []holder {
	pids := map[int]bool{}
	for _, pid := range use.PIDs {
		pids[pid] = true
	}
	for pid, nodes := range open {
		own := slices.ContainsFunc(nodes, func(n holders.Node) bool { return slices.Contains(use.Nodes, n) })
		if own || slices.Contains(nodes, use.Shared) && !use.Elsewhere(pid) {
			pids[pid] = true
		}
	}
	delete(pids, m.procs.Self())
	var found []holder
	for pid := range maps.Keys(pids) {
		process := m.procs.Describe(pid)
		h := holder{Holder: gpu.Holder{PID: pid, Command: cmp.Or(process.Command, "unknown"), GPU: address, PodUID: process.PodUID}}
		switch {
		case h.Command == use.Paused, slices.ContainsFunc(m.config.Services, process.InService):
			h.role = rolePaused
		case h.Command == use.Partner:
			h.role = rolePartner
		}
		found = append(found, h)
	}
	return found
}

// nodesOf returns the device nodes that the kernel lists for a GPU and its other functions.
func (m *Machine) nodesOf(tree pci.Tree, card pci.Function) []holders.Node {
	var nodes []holders.Node
	for _, f := range append(tree.PartsOf(card), card) {
		for pattern, dir := range map[string]string{
			"drm/*": "/dev/dri", "accel/*": "/dev/accel", "sound/card*/*": "/dev/snd", "vfio-dev/*": "/dev/vfio/devices",
		} {
			nodes = append(nodes, holders.NodesAt(m.bus.Path(f.Address, pattern), dir)...)
		}
		// A mediated device, such as a vGPU, is a child with a group of its own.
		groups, _ := filepath.Glob(m.bus.Path(f.Address, "*-*-*-*-*/iommu_group"))
		for _, link := range append(groups, m.bus.Path(f.Address, "iommu_group")) {
			if group, err := filepath.EvalSymlinks(link); err == nil {
				nodes = append(nodes, holders.Node{Path: "/dev/vfio/" + filepath.Base(group)})
			}
		}
	}
	return nodes
}
