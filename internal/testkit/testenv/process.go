package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
)

// Process is a child that can be stopped and started again with the same
// arguments. Every run appends to one log.
type Process struct {
	Name    string
	LogPath string

	argv  []string
	env   []string
	dir   string
	ready func(context.Context) error
	// prepare, if set, comes before each start. user, if set, is who runs it.
	prepare func(context.Context) error
	user    *syscall.Credential

	mu      sync.Mutex
	current *run
}

type run struct {
	cmd    *exec.Cmd
	exited chan struct{}
	err    error
}

// newProcess prepares a child. A nil env inherits this process's own.
func newProcess(dir, name string, argv, env []string, ready func(context.Context) error) *Process {
	return &Process{Name: name, LogPath: filepath.Join(dir, name+".log"), argv: argv, env: env, ready: ready}
}

// Start runs the process and waits until it is ready.
func (p *Process) Start(ctx context.Context) error {
	if p.prepare != nil && !p.Running() {
		if err := p.prepare(ctx); err != nil {
			return fmt.Errorf("prepare %s: %w", p.Name, err)
		}
	}
	r, err := p.launch()
	if err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-r.exited:
			cancel(fmt.Errorf("it exited: %s", r.cmd.ProcessState))
		case <-ctx.Done():
		}
	}()
	if err := Await(ctx, p.Name+" to be ready", p.ready); err != nil {
		p.Kill()
		return fmt.Errorf("%w\n%s", err, p.LogTail(20))
	}
	return nil
}

// Launch runs the process, and does not wait for it to be ready.
func (p *Process) Launch() error {
	_, err := p.launch()
	return err
}

func (p *Process) launch() (*run, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current.running() {
		return nil, errors.New("it is already running")
	}
	log, err := os.OpenFile(p.LogPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(p.argv[0], p.argv[1:]...) //nolint:noctx // it outlives the call that starts it
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = p.dir, p.env, log, log
	r, err := startChild(cmd, p.user)
	if err == nil {
		p.current = r
	}
	return r, err
}

// startChild starts a command that cannot outlive this process.
func startChild(cmd *exec.Cmd, user *syscall.Credential) (*run, error) {
	cmd.SysProcAttr = childAttributes()
	cmd.SysProcAttr.Credential = user
	r := &run{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux kills the child when the thread that started it ends, so that thread is kept.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			r.err = cmd.Wait()
		}
		close(r.exited)
	}()
	return r, <-started
}

func (r *run) running() bool {
	if r == nil {
		return false
	}
	select {
	case <-r.exited:
		return false
	default:
		return true
	}
}

func (p *Process) latest() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

// Running reports whether the process has been started and has not exited.
func (p *Process) Running() bool { return p.latest().running() }

// PID is that of the latest run.
func (p *Process) PID() int { return p.latest().cmd.Process.Pid }

// Kill ends the process as a crash would. It does nothing to one that is not running.
func (p *Process) Kill() {
	if r := p.latest(); r.running() {
		_ = syscall.Kill(-r.cmd.Process.Pid, syscall.SIGKILL)
		<-r.exited
	}
}

// Stop sends SIGTERM, and returns nil if the process then exits with status 0.
func (p *Process) Stop(ctx context.Context) error {
	r := p.latest()
	if !r.running() {
		return fmt.Errorf("%s is not running", p.Name)
	}
	if err := r.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-r.exited:
		return r.err
	case <-ctx.Done():
		return fmt.Errorf("%s did not stop on SIGTERM: %w", p.Name, context.Cause(ctx))
	}
}

// Restart kills the process and starts it again.
func (p *Process) Restart(ctx context.Context) error {
	p.Kill()
	return p.Start(ctx)
}

// LogTail returns the last lines that the process wrote.
func (p *Process) LogTail(lines int) string {
	text, err := os.ReadFile(p.LogPath)
	if err != nil {
		return err.Error()
	}
	all := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
