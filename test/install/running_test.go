package install

import (
	"bytes"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// assertRecovers runs a worker and the agent of the release's one node, and recovers a GPU from under a pod.
func (in *installation) assertRecovers(host *fakehost.Host) {
	in.t.Helper()
	agent := in.pods(in.Name, "agent", 1)[0]
	node := agent.Spec.NodeName
	workers := in.pods(in.Name, "worker", 2)
	in.start(workers[0], nil)
	in.start(agent, host)
	job := must(in.Cluster.RunPod(in.ctx, testenv.Pod(in.Name, "job", testenv.On(node))))(in.t)

	in.must("gpu-recovery", "doctor", node)
	in.must("gpu-recovery", "start", node, "--gpu", fakehost.GPU0, "--method", "flr")

	assert.Equal(in.t, api.PhaseRecovered, fromJSON[api.Status](in.t, in.must("gpu-recovery", "status", node, "-o", "json")).Phase)
	assert.Len(in.t, host.Resets(), 1)
	_, gone := in.Cluster.Kubelet.GoneAt(job)
	assert.True(in.t, gone, "the job was not drained")
	for _, pod := range append(workers, agent) {
		_, gone := in.Cluster.Kubelet.GoneAt(&pod)
		assert.False(in.t, gone, "%s was drained", pod.Name)
	}
}

func TestOneHelmInstallIsEnoughForARecovery(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	host := in.newHost(in.addNode("gpu", nil))
	in.offerVolume(in.Name, "data-"+in.release+"-temporal-0")

	in.install("", "--wait")

	temporal := in.start(in.pods(in.Name, "temporal", 1)[0], nil)
	temporal.serve(in.release + "-temporal")
	in.temporal = temporal.address("grpc")
	in.assertRecovers(host)
	assert.Contains(t, in.must("gpu-recovery", "doctor", in.Name+"-gpu"), "limit is taken to be 4096")
	_, drained := in.Cluster.Kubelet.GoneAt(&temporal.pod)
	assert.False(t, drained)
	assert.Contains(t, must(testenv.Get(in.ctx, "http://"+in.services[in.release+"-temporal:8233"]))(t), "<html")

	require.NoError(t, temporal.Restart(in.ctx))
	assert.Contains(t, in.must("temporal", "operator", "namespace", "describe", "--namespace", in.Name), "720h")
	assert.Contains(t, in.must("gpu-recovery", "history", in.Name+"-gpu"), api.PhaseRecovered, "the database is not on the volume")
}

// relay puts TLS in front of the test environment's Temporal, and lets through the requests that admit likes.
func (in *installation) relay(admit func(*http.Request) bool) (address string) {
	in.t.Helper()
	var plain http.Protocols
	plain.SetUnencryptedHTTP2(true)
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: in.temporal})
	forward.Transport, forward.ErrorLog = &http.Transport{Protocols: &plain}, log.New(io.Discard, "", 0)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if assert.True(in.t, admit(r), "%s came without the credentials", r.URL.Path) {
			forward.ServeHTTP(w, r)
		}
	}))
	server.EnableHTTP2, server.TLS = true, &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	in.t.Cleanup(func() {
		in.Close() // or their long polls would hold the server open
		server.Close()
	})
	in.secret("authority", map[string]string{"ca.crt": string(must(cert.EncodeCertificates(server.Certificate()))(in.t))})
	return server.Listener.Addr().String()
}

func TestAnExistingTemporalIsReachedWithMutualTLSAlsoByDirectAgents(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	host := in.newHost(in.addNode("gpu", nil))
	certificate, key, err := cert.GenerateSelfSignedCertKey("gpu-recovery", nil, nil)
	require.NoError(t, err)
	own := must(cert.ParseCertsPEM(certificate))(t)[0].Raw
	in.secret("client", map[string]string{"tls.crt": string(certificate), "tls.key": string(key)})
	address := in.relay(func(r *http.Request) bool {
		return r.TLS.ServerName == "example.com" && len(r.TLS.PeerCertificates) > 0 && bytes.Equal(r.TLS.PeerCertificates[0].Raw, own)
	})

	in.install("temporal: {address: '"+address+"', tls: {clientSecret: client, caSecret: authority, serverName: example.com}}", "--set=agent.connection=direct")

	in.assertRecovers(host)
	assert.NotContains(t, in.must("helm", "get", "manifest", in.release, "--namespace", in.Name), "StatefulSet")
}

func TestAnExistingTemporalIsReachedWithAnAPIKey(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	host := in.newHost(in.addNode("gpu", nil))
	in.secret("key", map[string]string{"apiKey": "open-sesame"})
	address := in.relay(func(r *http.Request) bool { return r.Header.Get("Authorization") == "Bearer open-sesame" })

	in.install("temporal: {address: '" + address + "', apiKeySecret: key, tls: {caSecret: authority}}")

	in.assertRecovers(host)
}

func TestOptionalValuesReachTheProcesses(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	node := in.addNode("gpu", nil)
	host := in.newHost(node)
	in.secret("hooks", map[string]string{"slack": "http://127.0.0.1:1/never-called"})
	in.secret("alerts", map[string]string{"token": "a-token-that-is-long-enough-to-be-one"})
	example := inRepository(t, "examples/nvidia.yaml")

	in.install(`{logLevel: debug, worker: {notificationSecrets: [hooks], alertsTokenSecret: alerts},
		agent: {allowReboot: true, config: {podResourcesSocket: /run/kubelet.sock, rebootCommand: [absent]}}}`,
		in.onSharedTemporal(), "--set-file", "policy="+example)

	worker := in.start(in.pods(in.Name, "worker", 2)[0], nil)
	in.start(in.pods(in.Name, "agent", 1)[0], host)
	assert.YAMLEq(t, string(must(os.ReadFile(example))(t)), string(must(os.ReadFile(worker.local("/etc/gpu-recovery/policy/policy.yaml")))(t)))
	assert.FileExists(t, worker.local("/etc/gpu-recovery/notifications/slack"))
	// An agent that may reboot, and has read its configuration, misses only the command.
	_, err := in.run("gpu-recovery", "plan", node.Name, "--gpu", fakehost.GPU0, "--method", "reboot")
	assert.ErrorContains(t, err, "the host has no absent")

	assert.Contains(t, must(testenv.Get(in.ctx, "http://"+in.services[in.release+"-worker:8080"]+"/metrics"))(t), "gpu_recovery_policy_valid 1")
	for token, accepted := range map[string]bool{"a-token-that-is-long-enough-to-be-one": true, "another": false} {
		request := must(http.NewRequestWithContext(in.ctx, http.MethodPost, "http://"+in.services[in.release+"-worker:8082"]+"/alerts",
			bytes.NewBufferString(`{"version":"4","status":"firing","alerts":[]}`)))(t)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, accepted, response.StatusCode < 300, "%s got %s", token, response.Status)
	}
}
