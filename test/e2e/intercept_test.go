package e2e

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

func isEviction(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/eviction") }

func isNodeWrite(r *http.Request) bool {
	return r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/nodes/")
}

// holdFirst closes arrived at the first request that matches, and forwards it once proceed is closed.
func (s *scene) holdFirst(matches func(*http.Request) bool, arrived chan<- struct{}, proceed <-chan struct{}) testenv.Interceptor {
	var first sync.Once
	return func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if matches(r) {
			first.Do(func() {
				// Like a request delayed in the network, it arrives even if its sender has given up.
				body, _ := io.ReadAll(r.Body)
				r = r.WithContext(s.ctx)
				r.Body = io.NopCloser(bytes.NewReader(body))
				close(arrived)
				select {
				case <-proceed:
				case <-s.ctx.Done():
				}
			})
		}
		forward.ServeHTTP(w, r)
	}
}

func (s *scene) awaitClosed(what string, channel <-chan struct{}) {
	s.t.Helper()
	s.await(what, func() error {
		select {
		case <-channel:
			return nil
		default:
			return errors.New("it has not come")
		}
	})
}

// laggingWriter holds back a watch's events while lag is locked.
type laggingWriter struct {
	http.ResponseWriter
	lag *sync.RWMutex
}

func (w laggingWriter) Write(p []byte) (int, error) {
	w.lag.RLock()
	defer w.lag.RUnlock()
	return w.ResponseWriter.Write(p)
}

func (w laggingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// startWorkerThatLags starts a worker whose watch of a resource gets no event while lag is locked.
func (s *scene) startWorkerThatLags(resource string) (lag *sync.RWMutex) {
	s.t.Helper()
	lag = new(sync.RWMutex)
	s.startWorkerBehind(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/"+resource) && r.URL.Query().Has("watch") {
			w = laggingWriter{w, lag}
		}
		forward.ServeHTTP(w, r)
	})
	return lag
}
