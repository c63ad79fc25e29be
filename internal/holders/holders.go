// Package holders finds the host processes that have a device open.
package holders

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/gpu-recovery/gpu-recovery/internal/words"
)

// Node is a character device.
type Node struct {
	// Path is where the host has it, such as /dev/dri/renderD128.
	Path string
	// Number is "major:minor", or empty when unknown.
	Number string
}

// Process describes a holder.
type Process struct {
	Command string
	// PodUID is empty outside a pod.
	PodUID string
	// Cgroups are the paths of its control groups.
	Cgroups []string
}

// InService reports whether the process is part of a systemd service.
func (p Process) InService(unit string) bool {
	return slices.ContainsFunc(p.Cgroups, func(path string) bool {
		return strings.HasPrefix(path, "/system.slice/") && slices.Contains(strings.Split(path, "/"), unit)
	})
}

// Table is a host's /proc.
type Table struct {
	dir string
	fs  procfs.FS
}

// NewTable returns the process table of the host whose file system is at root.
func NewTable(root string) (Table, error) {
	dir := filepath.Join(root, "proc")
	procs, err := procfs.NewFS(dir)
	return Table{dir: dir, fs: procs}, err
}

// Self returns the host's PID for this process, or zero.
func (t Table) Self() int {
	self, _ := t.fs.Self()
	return self.PID
}

// Scan returns, by PID, which of the nodes each process has open or mapped.
// A process that cannot be read is an error: it could be a holder.
func (t Table) Scan(ctx context.Context, nodes []Node) (map[int][]Node, error) {
	procs, err := t.fs.AllProcs()
	if err != nil {
		return nil, fmt.Errorf("list the host's processes: %w", err)
	}
	held := map[int][]Node{}
	for _, proc := range procs {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		open, err := devicesOfProcess(filepath.Join(t.dir, strconv.Itoa(proc.PID)))
		if err != nil {
			return nil, fmt.Errorf("cannot tell what process %d has open: %w", proc.PID, err)
		}
		for _, node := range nodes {
			if slices.ContainsFunc(open, node.is) {
				held[proc.PID] = append(held[proc.PID], node)
			}
		}
	}
	return held, nil
}

// Both cgroup drivers put the UID after "pod"; systemd's turns its dashes into
// underscores, and a static pod's has none.
var podInCgroup = regexp.MustCompile(`[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})`)

// Describe tells what is known of a process. One that has ended has no command.
func (t Table) Describe(pid int) Process {
	const commandLimit = 64
	var process Process
	proc, err := t.fs.Proc(pid)
	if err != nil {
		return process
	}
	command, _ := proc.Comm()
	process.Command = words.Line(command, commandLimit)
	groups, _ := proc.Cgroups()
	for _, group := range groups {
		// From inside a cgroup namespace, the host's groups begin with "/..".
		process.Cgroups = append(process.Cgroups, filepath.Clean(group.Path))
		if uid := podInCgroup.FindStringSubmatch(group.Path); uid != nil {
			process.PodUID = strings.ReplaceAll(uid[1], "_", "-")
		}
	}
	return process
}

// is prefers device numbers, since a container may know a node by another name.
func (n Node) is(open Node) bool {
	if n.Number != "" && open.Number != "" {
		return n.Number == open.Number
	}
	return strings.HasSuffix(strings.TrimSuffix(open.Path, " (deleted)"), n.Path)
}

func devicesOfProcess(dir string) ([]Node, error) {
	nodes, files, err := devicesOfTask(dir)
	if err != nil || files > 0 {
		return nodes, err
	}
	// Once the main thread has exited, only the other threads show the files.
	tasks, _ := filepath.Glob(filepath.Join(dir, "task/*"))
	for _, task := range tasks {
		if more, files, err := devicesOfTask(task); err != nil || files > 0 {
			return append(nodes, more...), err
		}
	}
	return nodes, nil
}

func devicesOfTask(dir string) (nodes []Node, files int, err error) {
	entries, err := os.ReadDir(filepath.Join(dir, "fd"))
	if err != nil && !isGone(err) {
		return nil, 0, err
	}
	for _, entry := range entries {
		link := filepath.Join(dir, "fd", entry.Name())
		target, err := os.Readlink(link)
		if err != nil && !isGone(err) {
			return nil, 0, err
		}
		// Only these are looked at closely: a file on a dead network mount would block.
		if strings.Contains(target, "/dev/") {
			nodes = append(nodes, Node{Path: target, Number: deviceNumber(link)})
		}
	}
	mapped, err := mappedDevices(filepath.Join(dir, "maps"))
	if err != nil && !isGone(err) {
		return nil, 0, err
	}
	return append(nodes, mapped...), len(entries), nil
}

func deviceNumber(path string) string {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return ""
	}
	number := uint64(stat.Rdev) //nolint:unconvert // narrower on other systems
	return fmt.Sprintf("%d:%d", unix.Major(number), unix.Minor(number))
}

// mappedDevices streams the file, since a training job has tens of thousands of mappings.
func mappedDevices(path string) ([]Node, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var nodes []Node
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		if start := bytes.Index(lines.Bytes(), []byte("/dev/")); start >= 0 {
			if node := (Node{Path: string(lines.Bytes()[start:])}); !slices.Contains(nodes, node) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes, lines.Err()
}

func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) }

// NodesAt returns the devices whose sysfs directories match a pattern, and whose nodes are in dir.
func NodesAt(pattern, dir string) []Node {
	var nodes []Node
	files, _ := filepath.Glob(filepath.Join(pattern, "dev"))
	for _, file := range files {
		number, _ := os.ReadFile(file) // without it the name still matches
		nodes = append(nodes, Node{Path: filepath.Join(dir, filepath.Base(filepath.Dir(file))), Number: string(bytes.TrimSpace(number))})
	}
	return nodes
}
