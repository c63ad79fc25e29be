package policy

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/gpu-recovery/gpu-recovery/internal/await"
)

const (
	// pollInterval is short enough for an edit and costs one small read. Reading by path follows
	// a ConfigMap's symlink swap and an editor's rename alike, on any file system.
	pollInterval = 500 * time.Millisecond
	// emptyFileDelay is how long a file must stay empty or missing to count: a
	// shell's ">" truncates it well before the command writes anything.
	emptyFileDelay = 10 * time.Second
)

// Store holds the last good policy of a file.
type Store struct {
	path     string
	opened   snapshot
	current  atomic.Pointer[Policy]
	reloaded chan struct{}
}

// snapshot is the outcome of one read. Two are equal when nothing has changed.
type snapshot struct{ content, failure string }

// Open reads the policy at path. Without a path the policy is empty and never changes.
func Open(path string) (*Store, error) {
	s := &Store{path: path, reloaded: make(chan struct{}, 1)}
	if path == "" {
		s.current.Store(&Policy{})
		return s, nil
	}
	s.opened = s.read()
	if err := s.load(s.opened); err != nil {
		return nil, err
	}
	return s, nil
}

// Current returns the policy in force. Callers must not change it.
func (s *Store) Current() *Policy { return s.current.Load() }

// Path is the policy's file, or empty.
func (s *Store) Path() string { return s.path }

// Reloaded fires after a policy has come into force. It serves one reader.
func (s *Store) Reloaded() <-chan struct{} { return s.reloaded }

// Watch reloads the file until the context ends. It calls changed once for each edit:
// with nil when the edit is in force, or with the reason why the last good policy still is.
func (s *Store) Watch(ctx context.Context, changed func(err error)) {
	if s.path == "" {
		<-ctx.Done()
		return
	}
	handled, previous, since := s.opened, s.opened, time.Now()
	for await.Sleep(ctx, pollInterval) == nil {
		switch latest := s.read(); {
		case latest != previous: // perhaps still being written
			previous, since = latest, time.Now()
		case latest != handled && (latest.content != "" || time.Since(since) >= emptyFileDelay):
			handled = latest
			changed(s.load(latest))
		}
	}
}

func (s *Store) read() snapshot {
	file, err := os.Open(s.path)
	if err != nil {
		return snapshot{failure: err.Error()}
	}
	defer file.Close()
	data, err := Read(file)
	if err != nil {
		return snapshot{failure: err.Error()}
	}
	return snapshot{content: string(data)}
}

func (s *Store) load(read snapshot) error {
	if read.failure != "" {
		return fmt.Errorf("policy: %s", read.failure)
	}
	p, err := Parse([]byte(read.content))
	if err != nil {
		return fmt.Errorf("policy %s: %w", s.path, err)
	}
	s.current.Store(p)
	await.Wake(s.reloaded)
	return nil
}
