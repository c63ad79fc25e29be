package testenv

import (
	"context"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
)

// Command is one run of a command-line tool.
type Command struct {
	run            *run
	stdout, stderr transcript
}

// Result is how a command ended.
type Result struct {
	ExitCode       int
	Stdout, Stderr string
}

// Output is all that the command printed.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// StartCommand runs a program, such as Binary or a Tool, with the site's settings.
// What it prints is also copied to echo. It is killed when ctx ends.
func (s *Site) StartCommand(ctx context.Context, echo io.Writer, program string, args ...string) (_ *Command, err error) {
	c := &Command{}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = s.environ()
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&c.stdout, echo), io.MultiWriter(&c.stderr, echo)
	if c.run, err = startChild(cmd, nil); err != nil {
		return nil, err
	}
	return c, nil
}

// Run runs a program to its end. An exit code other than 0 is not an error.
func (s *Site) Run(ctx context.Context, program string, args ...string) (Result, error) {
	c, err := s.StartCommand(ctx, io.Discard, program, args...)
	if err != nil {
		return Result{}, err
	}
	return c.Wait(), ctx.Err()
}

// Output is what the command has printed so far.
func (c *Command) Output() string { return c.stdout.String() + c.stderr.String() }

// Interrupt does what Ctrl-C does.
func (c *Command) Interrupt() error { return c.run.cmd.Process.Signal(os.Interrupt) }

// Wait returns once the command has exited.
func (c *Command) Wait() Result {
	<-c.run.exited
	return Result{ExitCode: c.run.cmd.ProcessState.ExitCode(), Stdout: c.stdout.String(), Stderr: c.stderr.String()}
}

// transcript can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
