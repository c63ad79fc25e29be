package machine

import (
	"context"
	"errors"
	"fmt"
	"os/exec"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/hostexec"
)

func (m *Machine) rebootProgram() (hostexec.Program, error) {
	if !m.config.AllowReboot {
		return hostexec.Program{}, errors.New("this node's agent was not started with --allow-reboot")
	}
	program, ok := hostexec.Find(m.config.RebootCommand[0], m.config.Root)
	if !ok {
		return program, fmt.Errorf("the host has no %s; set rebootCommand in the agent's configuration", m.config.RebootCommand[0])
	}
	return program, nil
}

// reboot never succeeds in this process: the agent that starts under a new boot ID says so.
func (m *Machine) reboot(ctx context.Context, a *attempt) ending {
	program, err := m.rebootProgram()
	if err != nil {
		return failed("", err)
	}
	if reason := m.begin(a, nil); reason != "" {
		return ending{declined: reason}
	}
	output, err := program.Run(ctx, nil, m.config.RebootCommand[1:]...)
	// The shutdown itself may kill the command.
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.Exited()) {
		return failed(output, err)
	}
	return m.awaitReboot(ctx, a)
}

func (m *Machine) awaitReboot(ctx context.Context, a *attempt) ending {
	select {
	case <-ctx.Done():
		return ending{outcome: api.OutcomeHung, output: hungOutput(a)}
	case <-m.closed:
		return ending{err: errClosed}
	}
}
