package fakehost

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// notifier is the one inotify instance of a process: a user may have only 128.
type notifier struct {
	fd       int
	mu       sync.Mutex
	handlers map[int]func(name string)
}

var sharedNotifier = sync.OnceValues(func() (*notifier, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("start inotify: %w", err)
	}
	n := &notifier{fd: fd, handlers: map[int]func(string){}}
	go n.dispatch(os.NewFile(uintptr(fd), "inotify"))
	return n, nil
})

func (n *notifier) dispatch(events *os.File) {
	buffer := make([]byte, 64<<10)
	for {
		size, err := events.Read(buffer)
		if err != nil {
			panic(fmt.Errorf("fakehost: read inotify: %w", err))
		}
		for rest := buffer[:size]; len(rest) > 0; {
			var event unix.InotifyEvent
			header, _ := binary.Decode(rest, binary.NativeEndian, &event) // the kernel returns whole events
			name := bytes.TrimRight(rest[header:header+int(event.Len)], "\x00")
			rest = rest[header+int(event.Len):]
			n.mu.Lock()
			handle := n.handlers[int(event.Wd)]
			n.mu.Unlock()
			if handle != nil && event.Mask&unix.IN_IGNORED == 0 {
				handle(string(name))
			}
		}
	}
}

// watch queues handle for events on the file that is now at path. key names the watch for forget.
func (h *Host) watch(key, path string, mask uint32, handle func(name string)) {
	n, err := sharedNotifier()
	if err != nil {
		h.note(err)
		return
	}
	h.unwatch(key)
	n.mu.Lock()
	defer n.mu.Unlock()
	id, err := unix.InotifyAddWatch(n.fd, h.path(path), mask)
	if err != nil {
		h.note(fmt.Errorf("watch %s: %w", key, err))
		return
	}
	h.watches[key] = id
	n.handlers[id] = func(name string) {
		select {
		case h.events <- func() {
			if h.watches[key] == id {
				handle(name)
			}
		}:
		case <-h.closed:
		}
	}
}

func (h *Host) unwatch(key string) {
	id, ok := h.watches[key]
	if !ok {
		return
	}
	delete(h.watches, key)
	n, _ := sharedNotifier() // it has a watch, so it started
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.handlers, id)
	_, _ = unix.InotifyRmWatch(n.fd, uint32(id)) // gone already if its file is
}

// forget drops the watches and gates under a path.
func (h *Host) forget(prefix string) {
	for key := range h.watches {
		if strings.HasPrefix(key, prefix) {
			h.unwatch(key)
		}
	}
	for name, g := range h.gates {
		if strings.HasPrefix(name, prefix) {
			g.fail()
			delete(h.gates, name)
		}
	}
}

// setting makes an attribute that can be read and written. changed runs just after each write.
func (h *Host) setting(name, value string, changed func(value string)) {
	h.write(name, value+"\n")
	h.watch(name, name, unix.IN_CLOSE_WRITE, func(string) {
		if text := h.read(name); text != "" {
			changed(text)
		}
	})
}

func (h *Host) read(name string) string {
	data, _ := os.ReadFile(h.path(name))
	return strings.TrimSpace(string(data))
}
