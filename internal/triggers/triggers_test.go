package triggers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

// site stands in for the cache and for Temporal.
type site struct {
	mu       sync.Mutex
	nodes    []*corev1.Node
	changed  chan struct{}
	filling  error
	temporal error
	sent     []string
	store    *policy.Store
	// open has the nodes with a fault workflow, and lists counts the requests for it.
	open    map[string]bool
	lists   int
	signals int
	updated func(before, after *corev1.Node)
}

func newSite(t testing.TB, nodes int) *site {
	t.Helper()
	s := &site{changed: make(chan struct{}, 1), open: map[string]bool{}}
	for i := range nodes {
		s.nodes = append(s.nodes, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("gpu-", i)},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: "Ready", Status: "True"}, {Type: "GPUHang", Status: "False"}}},
		})
	}
	var err error
	s.store, err = policy.Open(write(t, "rules: [{name: a, when: {alert: GPULost}}, {name: b, when: {nodeCondition: GPUHang}, gpus: [all]}]"))
	require.NoError(t, err)
	return s
}

func write(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (s *site) Ready() error                                    { return s.filling }
func (s *site) Nodes() []*corev1.Node                           { return s.nodes }
func (s *site) Slices() []*resourcev1.ResourceSlice             { return nil }
func (s *site) WatchFleet() (changed <-chan struct{}, _ func()) { return s.changed, func() {} }

func (s *site) Node(name string) *corev1.Node {
	if i := slices.IndexFunc(s.nodes, func(n *corev1.Node) bool { return n.Name == name }); i >= 0 {
		return s.nodes[i]
	}
	return nil
}

func (s *site) send(_ context.Context, node, _ string, payload any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.temporal != nil {
		return s.temporal
	}
	s.open[node] = true
	s.signals++
	switch payload := payload.(type) {
	case contract.FaultBatch:
		for _, f := range append([]contract.Fault{payload.Fault}, payload.More...) {
			s.sent = append(s.sent, fmt.Sprintf("%s %s resolved=%t", node, f.GPU, f.Resolved))
		}
	case contract.Look:
		for _, f := range payload.Sightings {
			node += " " + string(f.Sighting)
		}
		s.sent = append(s.sent, node)
	}
	return nil
}

func (s *site) WatchUpdates(node func(before, after *corev1.Node), _ func(before, after *resourcev1.ResourceSlice)) {
	s.updated = node
}

func (s *site) listOpen(context.Context) (map[string]bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lists++
	return maps.Clone(s.open), s.temporal
}

func TestStandingFaultsAreRaisedAgainAtASteadyPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 1000)
		for _, node := range s.nodes {
			node.Status.Conditions[1].Status = "True"
		}
		go WatchCluster(t.Context(), s, s.store, slog.New(slog.DiscardHandler), s.send, s.listOpen)
		time.Sleep(10 * time.Minute)
		synctest.Wait()
		s.mu.Lock()
		defer s.mu.Unlock()
		require.Equal(t, 1000, s.signals, "each is sent once while Temporal knows it")
		assert.LessOrEqual(t, s.lists, 41, "one at the start, and one for each audit")

		s.open = map[string]bool{}
		for range 45 {
			s.signals = 0
			s.mu.Unlock()
			time.Sleep(time.Second)
			synctest.Wait()
			s.mu.Lock()
			assert.LessOrEqual(t, s.signals, lookBurst+lookRate)
		}
		assert.Len(t, s.open, 1000)
	})
}

func TestOnlyAChangeThatMattersReachesTemporal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, 1000)
		hang := &s.nodes[7].Status.Conditions[1]
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go WatchCluster(ctx, s, s.store, slog.New(slog.DiscardHandler), s.send, s.listOpen)
		after := func(change func()) []string {
			synctest.Wait()
			s.mu.Lock()
			s.sent = nil
			change()
			s.mu.Unlock()
			select {
			case s.changed <- struct{}{}:
			default:
			}
			time.Sleep(time.Minute)
			synctest.Wait()
			return s.sent
		}

		assert.Empty(t, after(func() {}))
		assert.Equal(t, []string{"gpu-7"}, after(func() { hang.Status = "True" }))
		assert.Empty(t, after(func() { hang.Message, hang.Reason, hang.LastHeartbeatTime = "still", "Other", metav1.Now() }))
		assert.Equal(t, []string{"gpu-7 rising"}, after(func() { s.updated(s.nodes[8], s.nodes[7]) }))
		assert.Empty(t, after(func() { s.updated(s.nodes[7], s.nodes[7]) }))
		assert.Equal(t, []string{"gpu-7"}, after(func() { hang.LastTransitionTime = metav1.Now() }))
		assert.Empty(t, after(func() { hang.Status, s.temporal = "False", errors.New("down") }))
		assert.Equal(t, []string{"gpu-7"}, after(func() { s.temporal = nil }))
		assert.Empty(t, after(func() { s.nodes = s.nodes[:5] }))
	})
}

func BenchmarkScanOfAThousandNodes(b *testing.B) {
	s := newSite(b, 1000)
	for b.Loop() {
		scan(s, s.store.Current())
	}
}

func TestHowTheWebhookAnswers(t *testing.T) {
	const bearer, uuid = "Bearer secret", "11111111-2222-3333-4444-555555555555"
	alert := func(status, labels string) string {
		return fmt.Sprintf(`{"status":%q,"labels":{"alertname":"gpulost",%s},"startsAt":"2026-01-01T00:00:00Z"}`, status, labels)
	}
	body := func(alerts ...string) string { return `{"alerts":[` + strings.Join(alerts, ",") + `]}` }
	good, goodSent := alert("firing", `"node":"gpu-0"`), []string{"gpu-0  resolved=false"}
	for name, tc := range map[string]struct {
		authorization, body string
		before              func(*site)
		code                int
		answer              string
		sent                []string
	}{
		"no token":               {"", body(good), nil, 401, "Bearer TOKEN", nil},
		"another token":          {"Bearer secre", body(good), nil, 401, "Bearer TOKEN", nil},
		"another scheme":         {"Basic secret", body(good), nil, 401, "Bearer TOKEN", nil},
		"a scheme in lower case": {"bearer secret", body(good), nil, 200, "1 of 1", goodSent},
		"too large":              {bearer, body(strings.Repeat(" ", maxBodyBytes)), nil, 413, "8388608 bytes", nil},
		"not JSON":               {bearer, "alerts: []", nil, 400, "invalid character", nil},
		"other JSON":             {bearer, `{"text":"hello"}`, nil, 400, `no list "alerts"`, nil},
		"no rule":                {bearer, body(`{"status":"firing","labels":{"alertname":"Watchdog"}}`), nil, 200, "0 of 1", nil},
		"dcgm-exporter's labels": {
			bearer, body(alert("firing", `"Hostname":"GPU-1","UUID":"GPU-`+uuid+`","pci_bus_id":"00000000:3B:00.0","gpu":"0"`)), nil,
			200, "1 of 1", []string{"gpu-1 0000:3b:00.0 resolved=false"},
		},
		"a UUID alone": {
			bearer, body(alert("resolved", `"Hostname":"dcgm-x7","kubernetes_node":"gpu-1","gpu_uuid":"`+uuid+`"`)), nil,
			200, "1 of 1", []string{"gpu-1 " + uuid + " resolved=true"},
		},
		"an unknown node beside a good alert": {bearer, body(alert("firing", `"node":"gpu-9"`), good), nil, 200, `alerts[0] (gpulost): the worker manages no node by the name in node="gpu-9"`, goodSent},
		"repeats, of which one still fires":   {bearer, body(alert("resolved", `"node":"gpu-0"`), good, good, alert("resolved", `"node":"gpu-0"`)), nil, 200, "4 of 4", goodSent},
		"cut short":                           {bearer, `{"alerts":[` + good, nil, 400, "not a notification", nil},
		"two bodies":                          {bearer, body(good) + body(good), nil, 400, "follows its end", nil},
		"no node":                             {bearer, body(alert("firing", `"instance":"10.0.0.1:9400"`)), nil, 422, "give it one of the labels node,", nil},
		"a GPU by its index":                  {bearer, body(alert("firing", `"node":"gpu-0","UUID":"3"`)), nil, 422, `label UUID: "3" is an index`, nil},
		"an unknown status":                   {bearer, body(alert("pending", `"node":"gpu-0"`)), nil, 422, "not firing or resolved", nil},
		"Temporal is down":                    {bearer, body(good), func(s *site) { s.temporal = errors.New("refused") }, 503, "Temporal did not take", nil},
		"the cache is filling":                {bearer, body(good), func(s *site) { s.filling = errors.New("filling") }, 503, "filling", nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, 2)
			if tc.before != nil {
				tc.before(s)
			}
			answer := post(t, s.webhook(t, write(t, " secret\n")), tc.authorization, tc.body)
			assert.Equal(t, tc.code, answer.Code)
			assert.Contains(t, answer.Body.String(), tc.answer)
			assert.Equal(t, tc.sent, s.sent)
		})
	}
}

func TestTheTokenCanBeRotatedButNotEmptied(t *testing.T) {
	path := write(t, "old")
	webhook := newSite(t, 0).webhook(t, path)
	code := func(token string) int { return post(t, webhook, "Bearer "+token, `{"alerts":[]}`).Code }

	require.NoError(t, os.WriteFile(path, []byte("new"), 0o600))
	assert.Equal(t, []int{401, 200}, []int{code("old"), code("new")})
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	assert.Equal(t, 503, code(""))
}

func (s *site) webhook(t *testing.T, tokenFile string) http.Handler {
	t.Helper()
	webhook, err := Webhook(tokenFile, s, s.store, slog.New(slog.DiscardHandler), s.send)
	require.NoError(t, err)
	return webhook
}

func post(t *testing.T, webhook http.Handler, authorization, body string) *httptest.ResponseRecorder {
	t.Helper()
	request, answer := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/alerts", strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Authorization", authorization)
	webhook.ServeHTTP(answer, request)
	return answer
}
