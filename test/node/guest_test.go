package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// The guest's GPUs. Each has a hotplug slot of its own.
const (
	// spareGPU passes for Intel's, and the others for NVIDIA's.
	spareGPU = "0000:01:00.0"
	// firstGPU lies below firstPort.
	firstPort, firstGPU = "0000:00:02.0", "0000:02:00.0"
	secondGPU           = "0000:03:00.0"
	// switchedGPU and its audio function lie below switchPort.
	switchPort, switchedGPU, audio = "0000:05:00.0", "0000:06:00.0", "0000:06:00.1"
	// driverlessGPU is listed as such in the agent's configuration.
	driverlessPort, driverlessGPU = "0000:00:05.0", "0000:07:00.0"
)

var offeredGPUs = []string{firstGPU, secondGPU, switchedGPU}

const hardware = `
	-machine q35 -smp 2 -m 2G -nodefaults -display none -audiodev none,id=silence
	-global ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off
	-device pcie-root-port,id=port1,chassis=1 -device virtio-gpu-pci,bus=port1
	-device pcie-root-port,id=port2,chassis=2 -device virtio-gpu-pci,id=first,bus=port2,aer=on
	-device pcie-root-port,id=port3,chassis=3 -device virtio-gpu-pci,bus=port3
	-device pcie-root-port,id=port4,chassis=4 -device x3130-upstream,id=switch,bus=port4
		-device xio3130-downstream,id=below,bus=switch,chassis=10
		-device virtio-gpu-pci,bus=below,addr=0.0,multifunction=on
		-device ich9-intel-hda,bus=below,addr=0.1 -device hda-output,audiodev=silence
	-device pcie-root-port,id=port5,chassis=5 -device ati-vga,bus=port5,romfile=
	-device virtio-net-pci,netdev=user,romfile=`

// pcie_ports gives hotplug and AER to the kernel, and fbcon keeps the console off the GPUs.
// What follows the first line spares an emulated CPU work, and keeps its uneven clock from alarming the kernel.
const commandLine = "console=ttyS0 quiet pcie_ports=native fbcon=map:9 net.ifnames=0 systemd.unit=node.target " +
	"mitigations=off norandmaps nokaslr init_on_alloc=0 audit=0 cryptomgr.notests no_timer_check tsc=reliable " +
	"systemd.mask=systemd-udev-trigger.service systemd.mask=timers.target"

// Where the guest finds this machine's servers. It can reach nothing else.
const (
	apiServerInGuest = "10.0.2.100:6443"
	gatewayInGuest   = "10.0.2.100:8443"
)

// bootLine is the first that testdata/init prints.
const bootLine = "Loading modules"

// guest is a running QEMU. Nothing that it writes outlives it.
type guest struct {
	qemu                         *testenv.Process
	consolePath                  string
	shellAddress, monitorAddress string
}

// bootGuest starts QEMU with the files of share at /mnt, and a way to the gateway at that address. It ends with the site.
func bootGuest(ctx context.Context, site *testenv.Site, share, gateway string) (g *guest, err error) {
	g = &guest{consolePath: filepath.Join(site.Dir, "console.log")}
	if g.shellAddress, err = testenv.FreeAddress(ctx); err != nil {
		return nil, err
	}
	if g.monitorAddress, err = testenv.FreeAddress(ctx); err != nil {
		return nil, err
	}
	disk := filepath.Join(site.Dir, "share.img")
	defer os.Remove(disk) // QEMU has it open by then
	if err := execute(exec.CommandContext(ctx, "../../scripts/guest-disk", *guestDir, share, disk)); err != nil {
		return nil, err
	}
	forward := func(from, to string) string { return ",guestfwd=tcp:" + from + "-cmd:socat - TCP:" + to }
	argv := slices.Concat([]string{"qemu-system-x86_64"}, strings.Fields(hardware), []string{
		"-kernel", filepath.Join(*guestDir, "vmlinuz"), "-initrd", filepath.Join(*guestDir, "initrd"), "-append", commandLine,
		"-drive", "if=virtio,format=raw,snapshot=on,file=" + filepath.Join(*guestDir, "root.img"),
		"-drive", "if=virtio,format=raw,snapshot=on,file=" + disk,
		"-serial", "file:" + g.consolePath, "-qmp", "tcp:" + g.monitorAddress + ",server=on,wait=off",
		"-netdev", "user,id=user,restrict=on,ipv6=off,hostfwd=tcp:" + g.shellAddress + "-:2222" +
			forward(apiServerInGuest, strings.TrimPrefix(site.Cluster.Config.Host, "https://")) + forward(gatewayInGuest, gateway),
	})
	if !*emulate {
		// QEMU itself falls back to emulation where it cannot open KVM.
		if err := g.start(ctx, site, append(argv, "-accel", "kvm", "-accel", "tcg")); !errors.Is(err, errBrokenKVM) {
			return g, err
		}
	}
	return g, g.start(ctx, site, append(argv, "-accel", "tcg"))
}

// Inside some virtual machines KVM opens, and then fails at the kernel's first instructions.
var errBrokenKVM = errors.New("KVM stopped with an internal error")

// start returns once the initrd has printed its first line.
func (g *guest) start(ctx context.Context, site *testenv.Site, argv []string) (err error) {
	var status string
	askStatus := func(ctx context.Context) (err error) {
		status, err = g.monitor(ctx, "info status")
		return err
	}
	g.qemu, err = site.StartProgram(ctx, "qemu", argv, nil, askStatus)
	if err != nil {
		return err
	}
	stopped := func() bool { return strings.Contains(status, "internal-error") }
	err = testenv.AwaitWithin(ctx, timeout, "the kernel to start", func(ctx context.Context) error {
		console, err := g.console()
		return errors.Join(err, askStatus(ctx), unless(strings.Contains(console, bootLine) || stopped(), "the console has %q", console))
	})
	if stopped() {
		g.qemu.Kill()
		return errBrokenKVM
	}
	return err
}

var exitStatus = regexp.MustCompile(`(?s)^(.*)exit status (\d+)\n$`)

// shell runs a bash script as root in the guest, and returns what it printed.
func (g *guest) shell(ctx context.Context, script string) (string, error) {
	conn, err := dial(ctx, g.shellAddress)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := fmt.Fprintf(conn, "(set -e\n%s\n) </dev/null; echo exit status $?; exit\n", script); err != nil {
		return "", err
	}
	output, err := io.ReadAll(conn)
	parts := exitStatus.FindStringSubmatch(string(output))
	switch {
	case err != nil:
		return "", fmt.Errorf("in the guest, %s: %w\n%s", script, err, output)
	case parts == nil || parts[2] != "0":
		return "", fmt.Errorf("in the guest, %s failed:\n%s", script, output)
	}
	return strings.TrimSpace(parts[1]), nil
}

// monitor runs a command of QEMU's human monitor, and returns what it printed.
func (g *guest) monitor(ctx context.Context, command string) (string, error) {
	conn, err := dial(ctx, g.monitorAddress)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	const requests = `{"execute": "qmp_capabilities"} {"execute": "human-monitor-command", "id": 1, "arguments": {"command-line": %q}}`
	if _, err := fmt.Fprintf(conn, requests, command); err != nil {
		return "", err
	}
	for replies := json.NewDecoder(conn); ; {
		var reply struct {
			ID            int
			Return, Error any
		}
		switch err := replies.Decode(&reply); {
		case err != nil:
			return "", err
		case reply.Error != nil:
			return "", fmt.Errorf("QEMU refuses %s: %v", command, reply.Error)
		case reply.ID == 1:
			return strings.TrimSpace(fmt.Sprint(reply.Return)), nil
		}
	}
}

// console is all that the guest has printed, through every boot.
func (g *guest) console() (string, error) {
	text, err := os.ReadFile(g.consolePath)
	return strings.ReplaceAll(string(text), "\r", ""), err
}

func dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err == nil {
		err = conn.SetDeadline(time.Now().Add(testenv.Timeout))
	}
	return conn, err
}

func execute(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
