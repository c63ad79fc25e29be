package fakehost

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// gate is a write-only attribute. It is a pipe that is kept full, so a write to
// it sleeps, as in the kernel, until the host has done the work or refused it.
type gate struct{ reader int }

// action makes a gate. For each write, handle must call pass or fail, now or later.
func (h *Host) action(name string, handle func(*gate)) {
	const spare = ".gate"
	h.mkdir(filepath.Dir(name))
	g, err := newGate(h.path(spare))
	if err != nil {
		h.note(err)
		return
	}
	h.gates[name] = g
	h.watch(name, spare, unix.IN_OPEN, func(string) {
		h.action(name, handle) // the next writer gets a pipe of its own
		handle(g)
	})
	h.note(os.Rename(h.path(spare), h.path(name)))
}

func newGate(path string) (*gate, error) {
	if err := unix.Mkfifo(path, 0o644); err != nil {
		return nil, os.NewSyscallError("mkfifo", err)
	}
	reader, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("open a pipe", err)
	}
	if err := fill(path); err != nil {
		return nil, errors.Join(os.NewSyscallError("fill a pipe", err), unix.Close(reader))
	}
	return &gate{reader: reader}, nil
}

func fill(path string) error {
	writer, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	size, err := unix.FcntlInt(uintptr(writer), unix.F_SETPIPE_SZ, 1)
	if err == nil {
		_, err = unix.Write(writer, make([]byte, size))
	}
	return errors.Join(err, unix.Close(writer))
}

// pass lets the write succeed, and returns what was written.
func (g *gate) pass() string {
	pipe := os.NewFile(uintptr(g.reader), "gate")
	defer pipe.Close()
	_ = pipe.SetReadDeadline(time.Now().Add(5 * time.Second)) // in case the writer is suspended
	data, _ := io.ReadAll(pipe)
	return strings.Trim(string(data), "\x00\n")
}

// fail makes the write return an error. A pipe has only EPIPE to offer.
func (g *gate) fail() { _ = unix.Close(g.reader) }

func (g *gate) end(ok bool) {
	if ok {
		g.pass()
	} else {
		g.fail()
	}
}
