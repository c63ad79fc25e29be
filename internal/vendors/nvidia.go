package vendors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/bounded"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/holders"
	"github.com/gpu-recovery/gpu-recovery/internal/nvml"
	"github.com/gpu-recovery/gpu-recovery/internal/pci"
)

const (
	nvidiaDriver = "nvidia"
	nvidiaMajor  = 195
	// nvidiaMinors is how many minor numbers the driver gives to GPUs.
	nvidiaMinors = 32
	stateMIG     = "mig-mode"
	// informationLimit bounds a read that takes the driver's lock.
	informationLimit = 3 * time.Second
)

var nvidiaSuccess = regexp.MustCompile(`(?i)\bsuccessfully reset`)

type nvidia struct {
	root string
	bus  pci.Bus
	nvml *nvml.Library
	smi  *tool
}

// Ladder has no rebind: the tool's reset is as mild, and the driver takes part in it.
func (nvidia) Ladder() []api.Method {
	return []api.Method{api.MethodVendor, api.MethodFLR, api.MethodSBR, api.MethodSlot}
}

// status returns as much as is known. The driver's own file still names a GPU that NVML has lost.
func (n nvidia) status(ctx context.Context, card pci.Function) nvml.Status {
	if card.Driver != nvidiaDriver {
		return nvml.Status{}
	}
	status, _ := n.nvml.Status(ctx, card.Address)
	if status.UUID == "" || status.Minor == nil {
		text, _ := bounded.Call(ctx, n.smi.queries, "read the driver's information", informationLimit, func(context.Context) ([]byte, error) {
			return os.ReadFile(filepath.Join(n.root, "proc/driver/nvidia/gpus", string(card.Address), "information"))
		})
		uuid, minor := parseInformation(string(text))
		status.UUID, status.Minor = cmp.Or(status.UUID, uuid), cmp.Or(status.Minor, minor)
	}
	return status
}

// parseInformation reads lines of "Key: <tabs> value".
func parseInformation(text string) (uuid string, minor *int) {
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, ":")
		switch key {
		case "GPU UUID":
			uuid, _ = gpu.ParseUUID(value) // question marks, if the GPU never started
		case "Device Minor":
			if number, err := strconv.ParseUint(strings.TrimSpace(value), 10, 8); err == nil {
				minor = new(int(number))
			}
		}
	}
	return uuid, minor
}

func (n nvidia) Describe(ctx context.Context, card pci.Function) Details {
	status := n.status(ctx, card)
	details := Details{Vendor: "nvidia", Model: status.Model, Linked: status.ResetPeers, Aliases: status.MIGUUIDs}
	details.UUID, _ = gpu.ParseUUID(status.UUID)
	if status.MIG != "" {
		details.State = map[string]string{stateMIG: status.MIG}
	}
	if len(status.ResetPeers) > 0 {
		tree, _ := n.bus.Scan()
		all := tree.GPUs().Where(func(f pci.Function) bool { return f.Vendor == pci.VendorNVIDIA }).Addresses()
		// A peer that is no GPU is an NVSwitch, which links them all.
		if slices.ContainsFunc(status.ResetPeers, func(peer gpu.Address) bool { return !slices.Contains(all, peer) }) {
			details.Linked = all
		}
	}
	return details
}

// Use leaves out /dev/nvidiactl and the other shared nodes: whoever uses a GPU has its own node open too.
func (n nvidia) Use(ctx context.Context, card pci.Function) Use {
	if card.Driver != nvidiaDriver {
		return Use{}
	}
	status := n.status(ctx, card)
	// The kernel cuts commands to 15 bytes.
	use := Use{PIDs: status.PIDs, Paused: "nvidia-persiste", Partner: "nv-fabricmanage"}
	first, last := 0, nvidiaMinors-1 // any of them could be this GPU's
	if status.Minor != nil {
		first, last = *status.Minor, *status.Minor
	}
	for minor := first; minor <= last; minor++ {
		use.Nodes = append(use.Nodes, holders.Node{Path: fmt.Sprint("/dev/nvidia", minor), Number: fmt.Sprintf("%d:%d", nvidiaMajor, minor)})
	}
	return use
}

func (n nvidia) Reset(ctx context.Context, method api.Method, group pci.Tree) (Reset, error) {
	if method != api.MethodVendor {
		return Reset{}, nil
	}
	if err := needsDriver(group, nvidiaDriver); err != nil {
		return Reset{}, err
	}
	if status := n.status(ctx, group[0]); status.VirtualGuest && status.MIG == "enabled" {
		return Reset{}, fmt.Errorf("%s is a MIG-backed vGPU, which only its hypervisor can reset", group[0].Address)
	}
	// Without -i it would reset every GPU.
	return n.smi.reset(group, nvidiaSuccess, "--gpu-reset", "-i", strings.Join(gpu.Strings(group.Addresses()), ","))
}

func (n nvidia) Persistent(ctx context.Context, address gpu.Address) (bool, error) {
	if status, _ := n.nvml.Status(ctx, address); status.Persistent != nil {
		return *status.Persistent, nil
	}
	output, err := n.smi.query(ctx, queryLimit, "--query-gpu=persistence_mode", "--format=csv,noheader", "-i", string(address))
	return strings.TrimSpace(output) == "Enabled", err
}

// SetPersistent prefers the tool, which runs where the persistence daemon's socket is.
func (n nvidia) SetPersistent(ctx context.Context, address gpu.Address, on bool) error {
	mode := "0"
	if on {
		mode = "1"
	}
	_, err := n.smi.query(ctx, 4*queryLimit, "-i", string(address), "-pm", mode)
	if errors.Is(err, errNotInstalled) {
		return n.nvml.SetPersistent(ctx, address, on)
	}
	return err
}

func (n nvidia) Check(ctx context.Context, before gpu.Device) []api.Check {
	if n.bus.Driver(before.Address) != nvidiaDriver {
		return nil
	}
	var checks []api.Check
	output, toolErr := n.smi.query(ctx, queryLimit, "-q", "-i", string(before.Address))
	if !errors.Is(toolErr, errNotInstalled) {
		checks = append(checks, check("nvidia-smi", cmp.Or(toolErr, nvidiaComplaint(output))))
	}
	status, err := n.nvml.Status(ctx, before.Address)
	// If the tool reaches the driver and the library does not, the fault is the container's, not the GPU's.
	if errors.Is(err, nvml.ErrAbsent) || errors.Is(err, nvml.ErrInit) && toolErr == nil {
		return checks
	}
	if checks = append(checks, check("nvml", err)); err != nil {
		return checks
	}
	return slices.Concat(checks, nvmlChecks(status), unchanged(before, stateMIG, status.MIG))
}

// nvidiaComplaints are values that nvidia-smi prints for a sick GPU while it exits 0.
var nvidiaComplaints = regexp.MustCompile(`(?im)^.*:\s+\[?(?:GPU requires reset|GPU is lost|ERR!).*$`)

func nvidiaComplaint(output string) error {
	if line := nvidiaComplaints.FindString(output); line != "" {
		return errors.New(line)
	}
	return nil
}

func nvmlChecks(status nvml.Status) []api.Check {
	var checks []api.Check
	add := func(name, problem string) {
		checks = append(checks, api.Check{Name: name, Passed: problem == "", Detail: problem})
	}
	switch remap := status.Remap; {
	case remap == nil:
	case remap.Failed:
		add("row-remapping", "a memory row could not be remapped; the GPU needs service")
	case remap.Pending:
		add("row-remapping", "a remapping is still pending, so the reset did not take")
	default:
		add("row-remapping", "")
	}
	if status.Advice != nil {
		add("recovery-action", adviceText(*status.Advice))
	}
	if status.FabricProblem != nil {
		add("fabric", *status.FabricProblem)
	}
	return checks
}

func adviceText(advice int) string {
	if advice == 0 {
		return ""
	}
	names := map[int]string{1: "a GPU reset", 2: "a reboot", 3: "an end to peer-to-peer traffic", 4: "a drain and a reset"}
	return "the driver still asks for " + cmp.Or(names[advice], fmt.Sprint("recovery action ", advice))
}
