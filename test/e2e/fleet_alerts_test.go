package e2e

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

const alertsToken = "a token for tests"

// startAlertedWorker starts a worker with the webhook, and returns the webhook's URL too.
func (s *scene) startAlertedWorker(policy string) (*testenv.Daemon, string) {
	s.t.Helper()
	worker, err := s.StartWorker(s.ctx, "--policy", s.file("policy.yaml", policy),
		"--alerts-listen", "127.0.0.1:0", "--alerts-token-file", s.file("token", alertsToken+"\n"))
	require.NoError(s.t, err)
	served := regexp.MustCompile(`"Serving alerts","address":"([^"]+)"`).FindAllStringSubmatch(worker.LogTail(1000), -1)
	require.NotEmpty(s.t, served)
	return worker, "http://" + served[len(served)-1][1] + "/alerts"
}

func (s *scene) postAlert(url, token, labels string, startsAt time.Time) (code int, answer string) {
	s.t.Helper()
	body := fmt.Sprintf(`{"version":"4","alerts":[{"status":"firing","labels":{"alertname":"GPULost","Hostname":%q,%s},"startsAt":%q}]}`,
		s.node.Name, labels, startsAt.Format(time.RFC3339Nano))
	request, err := http.NewRequestWithContext(s.ctx, http.MethodPost, url, strings.NewReader(body))
	require.NoError(s.t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return response.StatusCode, string(text)
}

func TestAnAlertThatRepeatsIsOneRecovery(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	worker, url := s.startAlertedWorker(withRules(alertRule))
	s.worker = worker
	const labels = `"pci_bus_id":"00000000:3B:00.0"`
	began := time.Now()

	code, _ := s.postAlert(url, "another token", labels, began)
	assert.Equal(t, http.StatusUnauthorized, code)
	assert.Zero(t, s.countWorkflows())
	code, answer := s.postAlert(url, alertsToken, labels, began)
	require.Equal(t, http.StatusOK, code, answer)

	s.awaitTriggered(1).assertRecovers()
	code, answer = s.postAlert(url, alertsToken, labels, began)
	require.Equal(t, http.StatusOK, code, answer)
	s.assertRecoveriesStayAt(1)
}

func TestTheWebhookIsNeverOpenWithoutAToken(t *testing.T) {
	s := newScene(t, setup{noWorker: true, noAgent: true})
	for word, flags := range map[string][]string{
		"go together":  nil,
		"one line":     {"--alerts-token-file", s.file("empty", "\n")},
		"no such file": {"--alerts-token-file", filepath.Join(s.Dir, "absent")},
	} {
		result := s.cli(append([]string{"worker", "--listen", "127.0.0.1:0", "--alerts-listen", "127.0.0.1:0"}, flags...)...)
		assert.NotZero(t, result.ExitCode)
		assert.Contains(t, result.Stderr, word)
	}
}

func TestOneFaultFromEverySourceAndTwoWorkersIsOneRecovery(t *testing.T) {
	s := newScene(t, setup{noWorker: true, host: []fakehost.Option{
		fakehost.WithGPUs(fakehost.GPU{Address: fakehost.GPU0, Vendor: fakehost.NVIDIA}, fakehost.GPU{Address: fakehost.GPU1, Vendor: fakehost.NVIDIA}),
		fakehost.WithTools(), fakehost.WithNVML(),
	}})
	policy := withRules(xidRule, alertRule, "{name: gone, when: {kernel: off-bus}, methods: [flr]}",
		"{name: hang, when: {nodeCondition: GPUHang}, gpus: [all], methods: [flr]}")
	first, firstURL := s.startAlertedWorker(policy)
	second, secondURL := s.startAlertedWorker(policy)
	s.worker = first
	s.watchNVML()
	_, budget := s.protectedPod("db")
	began := time.Now()

	s.logXid(fakehost.GPU0, 79)
	s.host.Log("NVRM: GPU " + fakehost.GPU0 + ": GPU has fallen off the bus.")
	s.host.RaiseXid(fakehost.GPU0, 79)
	r := s.awaitTriggered(1)
	s.setHang(corev1.ConditionTrue)
	for _, url := range []string{firstURL, secondURL} {
		code, answer := s.postAlert(url, alertsToken, `"UUID":"GPU-`+s.host.UUID(fakehost.GPU0)+`"`, began)
		require.Equal(t, http.StatusOK, code, answer)
	}
	s.relax(budget)

	r.ends(completed)
	s.await("the echoes to be dropped", func() error {
		log := first.LogTail(100000) + second.LogTail(100000)
		for _, rule := range []string{"hang", "alert"} {
			if !strings.Contains(log, `"rule":"`+rule+`","action":"covered"`) {
				return fmt.Errorf("that of rule %s was not", rule)
			}
		}
		return nil
	})
	s.awaitNoFence() // an echo that comes as the taint goes fences the node until the recovery's end is known
	r.assertRecovers()
	s.assertRecoveriesStayAt(1)
}

// watchNVML starts the agent again, with NVML's events on.
func (s *scene) watchNVML() {
	s.t.Helper()
	assert.False(s.t, s.host.NVMLWatched(), "by default the agent must not hold the GPUs open")
	require.NoError(s.t, s.agent.Stop(s.ctx))
	s.startAgent("--config", s.file("agent.yaml", "nvmlEvents: true"))
	s.await("the agent to watch NVML", func() error { return unless(s.host.NVMLWatched(), "it does not") })
}

func TestAnNVMLEventStartsARecovery(t *testing.T) {
	s := newScene(t, setup{policy: withRules(xidRule), host: []fakehost.Option{
		fakehost.WithGPUs(fakehost.GPU{Address: fakehost.GPU0, Vendor: fakehost.NVIDIA}), fakehost.WithTools(), fakehost.WithNVML(),
	}})
	s.watchNVML()

	s.host.RaiseXid(fakehost.GPU0, 119)

	r := s.awaitTriggered(1)
	r.assertRecovers()
	assert.Contains(t, r.status().Reason, "NVML reported Xid 119")
}
