package testenv

import (
	"bytes"
	"context"
	"crypto/tls"
	"net"
	"sync"
)

// Direction is one way through a Link.
type Direction int

// The two ways through a Link.
const (
	ToTemporal Direction = iota
	FromTemporal
)

// Link is a TCP relay between a process and Temporal that can be stalled and cut.
// A stall holds bytes back and loses none, on every connection, old or new.
type Link struct {
	// Address stands in for the target's.
	Address string

	target string
	// far is set if the target asks for TLS.
	far      *tls.Config
	listener net.Listener
	relays   sync.WaitGroup

	mu sync.Mutex
	// changed is signalled when a stall or a connection ends.
	changed     *sync.Cond
	ways        [2]way
	cut, closed bool
	open        map[net.Conn]bool
}

type way struct {
	stalled bool
	// marker starts a stall when it appears, and sprung is then closed.
	marker []byte
	sprung chan struct{}
}

// StartLink relays from a free loopback port to target.
func StartLink(target string) (*Link, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", local("0"))
	if err != nil {
		return nil, err
	}
	l := &Link{Address: listener.Addr().String(), target: target, listener: listener, open: map[net.Conn]bool{}}
	var serving *tls.Config
	if serving, l.far = relayTLS(l.Address, target); serving != nil {
		listener = tls.NewListener(listener, serving)
	}
	l.changed = sync.NewCond(&l.mu)
	l.relays.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			l.relays.Go(func() { l.relay(near) })
		}
	})
	return l, nil
}

// Stall holds back everything that goes one way, until Mend.
func (l *Link) Stall(d Direction) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ways[d].stalled = true
}

// StallAt stalls one way when the marker next appears in it, and holds back the bytes that it came with.
// The channel closes then.
func (l *Link) StallAt(d Direction, marker string) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ways[d].marker, l.ways[d].sprung = []byte(marker), make(chan struct{})
	return l.ways[d].sprung
}

// Cut ends every connection, with what was held back, and drops new ones until Mend.
func (l *Link) Cut() {
	l.mu.Lock()
	l.cut = true
	l.mu.Unlock()
	l.hangUp(func(net.Conn) bool { return true })
}

// Mend ends a cut and both stalls, and delivers what was held back. A marker that has not appeared is forgotten.
func (l *Link) Mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut, l.ways = false, [2]way{}
	l.changed.Broadcast()
}

// Close ends the link for good.
func (l *Link) Close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	issuers.Delete(l.Address)
	_ = l.listener.Close()
	l.Cut()
	l.relays.Wait()
}

func (l *Link) relay(near net.Conn) {
	defer near.Close()
	if !l.admit(near) {
		return
	}
	far, err := new(net.Dialer).DialContext(context.Background(), "tcp", l.target)
	if err == nil && l.far != nil {
		far = tls.Client(far, l.far)
	}
	end := func() { l.hangUp(func(c net.Conn) bool { return c == near || c == far }) }
	defer end()
	if err != nil {
		return
	}
	defer far.Close()
	if !l.admit(far) {
		return
	}
	l.relays.Go(func() {
		defer end()
		l.carry(FromTemporal, far, near)
	})
	l.carry(ToTemporal, near, far)
}

func (l *Link) admit(c net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cut || l.closed {
		return false
	}
	l.open[c] = true
	return true
}

func (l *Link) hangUp(chosen func(net.Conn) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.open {
		if chosen(c) {
			_ = c.Close()
			delete(l.open, c)
		}
	}
	l.changed.Broadcast()
}

// overlap is how much of the earlier bytes is searched again, for a marker that is split between two reads.
const overlap = 256

func (l *Link) carry(d Direction, from, to net.Conn) {
	buffer := make([]byte, overlap+32<<10)
	for kept := 0; ; {
		n, err := from.Read(buffer[kept:])
		// The end of a connection is held back like its bytes.
		if !l.pass(d, from, buffer[:kept+n], kept) || err != nil {
			return
		}
		if _, err := to.Write(buffer[kept : kept+n]); err != nil {
			return
		}
		kept = copy(buffer, buffer[max(0, kept+n-overlap):kept+n])
	}
}

// pass waits out a stall, and reports whether the connection is still open. The first old bytes have passed before.
func (l *Link) pass(d Direction, from net.Conn, recent []byte, old int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := &l.ways[d]
	if len(w.marker) > 0 && bytes.Contains(recent[max(0, old-len(w.marker)+1):], w.marker) {
		w.stalled, w.marker = true, nil
		close(w.sprung)
	}
	for w.stalled && l.open[from] {
		l.changed.Wait()
	}
	return l.open[from]
}
