package testenv

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Daemon is a running worker or agent.
type Daemon struct {
	*Process
	// URL is where it serves health and metrics.
	URL string
}

// Route leads a daemon through a test's own relays. An empty field is the site's own.
type Route struct{ Temporal, Kubeconfig string }

// StartWorker runs `gpu-recovery worker` with further flags, and waits until it is ready.
func (s *Site) StartWorker(ctx context.Context, flags ...string) (*Daemon, error) {
	return s.StartWorkerVia(ctx, Route{}, flags...)
}

// StartWorkerVia is StartWorker over a route.
func (s *Site) StartWorkerVia(ctx context.Context, route Route, flags ...string) (*Daemon, error) {
	args := append([]string{"worker", "--node-selector", LabelSite + "=" + s.Name}, flags...)
	return s.startDaemon(ctx, "worker", args, route)
}

// StartAgent runs `gpu-recovery agent` over a stand-in host, and waits until it is ready.
func (s *Site) StartAgent(ctx context.Context, node, hostRoot string, flags ...string) (*Daemon, error) {
	return s.StartAgentVia(ctx, "", node, hostRoot, flags...)
}

// StartAgentVia is StartAgent with another address for Temporal.
func (s *Site) StartAgentVia(ctx context.Context, temporal, node, hostRoot string, flags ...string) (*Daemon, error) {
	// The default would be this machine's own devices.
	if !filepath.IsAbs(hostRoot) || filepath.Clean(hostRoot) == "/" {
		return nil, fmt.Errorf("%q is not a stand-in host's root", hostRoot)
	}
	args := append([]string{"agent", "--node", node, "--host-root", hostRoot}, flags...)
	return s.startDaemon(ctx, "agent-"+node, args, Route{Temporal: temporal, Kubeconfig: s.absentFile()})
}

func (s *Site) startDaemon(ctx context.Context, name string, args []string, route Route) (*Daemon, error) {
	if t := s.Temporal; name == "worker" && t.production != nil && !t.isSearchable(s.Name) {
		if err := t.addSearchAttributes(ctx, s.Client, s.Name); err != nil {
			return nil, err
		}
	}
	env := append(s.environ(), "TEMPORAL_ADDRESS="+cmp.Or(route.Temporal, s.Temporal.Address), "KUBECONFIG="+cmp.Or(route.Kubeconfig, s.Kubeconfig))
	var port string
	if err := reservePorts(ctx, &port); err != nil {
		return nil, err
	}
	d := &Daemon{URL: "http://" + local(port)}
	argv := slices.Concat([]string{s.Binary}, args, []string{"--listen", local(port)})
	d.Process = newProcess(s.Dir, name, argv, env, answers(d.URL+"/readyz"))
	return d, s.adopt(ctx, d.Process)
}

// StartProgram runs a server in the site's folder, with just that environment, and waits until it is ready.
func (s *Site) StartProgram(ctx context.Context, name string, argv, env []string, ready func(context.Context) error) (*Process, error) {
	process := newProcess(s.Dir, name, argv, env, ready)
	process.dir = s.Dir
	return process, s.adopt(ctx, process)
}

// adopt starts a process that ends with the site.
func (s *Site) adopt(ctx context.Context, process *Process) error {
	s.mu.Lock()
	s.processes = append(s.processes, process)
	s.mu.Unlock()
	return process.Start(ctx)
}

// Env is what points the product, or the temporal CLI, at the site.
func (s *Site) Env() []string {
	place := []string{"TEMPORAL_ADDRESS=" + s.Temporal.Address, "TEMPORAL_NAMESPACE=" + s.Name, "KUBECONFIG=" + s.Kubeconfig}
	return slices.Concat(place, s.Temporal.Credentials(s.Name), s.Settings)
}

// environ leaves out the developer's own Temporal settings, which may lead to a real server.
func (s *Site) environ() []string {
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "TEMPORAL_") })
	return slices.Concat(inherited, s.Env(), []string{"TEMPORAL_CONFIG_FILE=" + s.absentFile()})
}

func (s *Site) absentFile() string { return filepath.Join(s.Dir, "absent") }
