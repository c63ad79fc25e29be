package vendors

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/holders"
	"github.com/gpu-recovery/gpu-recovery/internal/pci"
)

const (
	amdDriver      = "amdgpu"
	kfdDir         = "sys/class/kfd/kfd"
	drmMajor       = 226
	statePartition = "compute-partition"
)

var amdSuccess = regexp.MustCompile(`Successfully reset GPU`)

type amd struct {
	root string
	bus  pci.Bus
	smi  *tool
}

func (amd) Ladder() []api.Method {
	return []api.Method{api.MethodVendor, api.MethodFLR, api.MethodSBR, api.MethodSlot}
}

func (a amd) Describe(_ context.Context, card pci.Function) Details {
	details := Details{Vendor: "amd", Model: a.bus.Read(card.Address, "product_name")}
	// Every member of an XGMI hive lists all the members.
	members, _ := filepath.Glob(a.bus.Path(card.Address, "xgmi_hive_info/node*"))
	for _, member := range members {
		if target, err := os.Readlink(member); err == nil {
			details.Linked = append(details.Linked, gpu.Address(filepath.Base(target)))
		}
	}
	for _, node := range a.computeNodes(card.Address) {
		// A further partition is a platform device, and the device plugin uses its name.
		owners, _ := filepath.Glob(filepath.Join(a.root, "sys/devices/platform/amdgpu_xcp*/drm", fmt.Sprint("renderD", node.renderMinor)))
		for _, owner := range owners {
			details.Aliases = append(details.Aliases, filepath.Base(filepath.Dir(filepath.Dir(owner))))
		}
	}
	if mode := a.bus.Read(card.Address, "current_compute_partition"); mode != "" {
		details.State = map[string]string{statePartition: mode}
	}
	return details
}

// computeNode is a GPU, or one of its partitions, as the compute driver knows it.
type computeNode struct {
	id          string
	renderMinor uint64
}

func (a amd) computeNodes(address gpu.Address) []computeNode {
	var nodes []computeNode
	dirs, _ := filepath.Glob(filepath.Join(a.root, kfdDir, "topology/nodes/*"))
	for _, dir := range dirs {
		text, _ := os.ReadFile(filepath.Join(dir, "properties"))
		id, _ := os.ReadFile(filepath.Join(dir, "gpu_id"))
		if position, minor := parseKFDProperties(string(text)); position == pci.Position(address) && minor > 0 {
			nodes = append(nodes, computeNode{id: strings.TrimSpace(string(id)), renderMinor: minor})
		}
	}
	return nodes
}

// parseKFDProperties reads lines of "name number". The low three bits of location_id number the partition.
func parseKFDProperties(text string) (position string, renderMinor uint64) {
	values := map[string]uint64{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		values[name], _ = strconv.ParseUint(value, 10, 32)
	}
	location := values["location_id"]
	return fmt.Sprintf("%04x:%02x:%02x", values["domain"], location>>8&0xff, location>>3&0x1f), values["drm_render_minor"]
}

func (a amd) Use(_ context.Context, card pci.Function) Use {
	if card.Driver != amdDriver {
		return Use{}
	}
	nodes := a.computeNodes(card.Address)
	use := Use{Shared: holders.Node{Path: "/dev/kfd"}}
	for _, node := range nodes {
		use.Nodes = append(use.Nodes, holders.Node{
			Path: fmt.Sprint("/dev/dri/renderD", node.renderMinor), Number: fmt.Sprintf("%d:%d", drmMajor, node.renderMinor),
		})
	}
	// A process has a vram_ID file for each GPU that it may use. With none, or no ID, it may use any.
	use.Elsewhere = func(pid int) bool {
		files, _ := filepath.Glob(filepath.Join(a.root, kfdDir, "proc", strconv.Itoa(pid), "vram_*"))
		return len(files) > 0 && len(nodes) > 0 && !slices.ContainsFunc(nodes, func(node computeNode) bool {
			return node.id == "" || slices.ContainsFunc(files, func(file string) bool { return filepath.Base(file) == "vram_"+node.id })
		})
	}
	return use
}

func (a amd) Reset(ctx context.Context, method api.Method, group pci.Tree) (Reset, error) {
	if method != api.MethodVendor {
		return Reset{}, nil
	}
	if err := needsDriver(group, amdDriver); err != nil {
		return Reset{}, err
	}
	if err := a.smi.offers(ctx, "reset", "--gpureset"); err != nil {
		return Reset{}, err
	}
	// One member resets the whole hive. Without --gpu it would reset every GPU.
	return a.smi.reset(group, amdSuccess, "reset", "--gpureset", "--gpu", string(group[0].Address))
}

func (a amd) Check(ctx context.Context, before gpu.Device) []api.Check {
	if a.bus.Driver(before.Address) != amdDriver {
		return nil
	}
	checks := unchanged(before, statePartition, a.bus.Read(before.Address, "current_compute_partition"))
	if pages, err := os.ReadFile(a.bus.Path(before.Address, "ras/gpu_vram_bad_pages")); err == nil {
		checks = append(checks, check("bad-pages", unretiredPages(string(pages))))
	}
	output, err := a.smi.query(ctx, queryLimit, "metric", "--ecc", "--gpu", string(before.Address), "--json")
	if errors.Is(err, errNotInstalled) {
		return checks
	}
	if err == nil {
		err = amdAnswers(output)
	}
	return append(checks, check("amd-smi", err))
}

// unretiredPages reads lines of "page : size : flag". R is retired, P pending and F failed.
func unretiredPages(text string) error {
	count := 0
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); strings.HasSuffix(line, ": P") || strings.HasSuffix(line, ": F") {
			count++
		}
	}
	if count > 0 {
		return fmt.Errorf("%d bad memory page(s) are not retired", count)
	}
	return nil
}

// amdAnswers does not judge the error counts, since they include those from before the reset.
func amdAnswers(output string) error {
	answered := false
	if err := fieldsOf(output, func(key string, _ any) { answered = answered || key == "ecc" }); err != nil {
		return err
	}
	if !answered {
		return fmt.Errorf("amd-smi did not report on the GPU: %.200s", output)
	}
	return nil
}
