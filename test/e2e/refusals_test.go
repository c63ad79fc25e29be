package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/gpu-recovery/gpu-recovery/api"
)

func TestAMissingPermissionFailsAtOnceAndNamesTheVerb(t *testing.T) {
	s := newScene(t, setup{rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch"}},
		{APIGroups: []string{"*"}, Resources: []string{"nodes", "events"}, Verbs: []string{"*"}},
	}})
	pod := s.pod("job")

	failure := s.start().ends(failed)

	assert.Contains(t, failure, "create")
	assert.Contains(t, failure, "pods/eviction")
	assert.Len(t, s.evictions(""), 2, "a denial is confirmed once, after the server says that it is ready")
	s.assertLeftAlone(pod)
}

func TestAWebhooksRefusalIsAWaitThatTheProductTimes(t *testing.T) {
	t.Parallel()
	for name, refusal := range map[string]metav1.Status{
		"403":                  {Code: http.StatusForbidden},
		"429 with Retry-After": {Code: http.StatusTooManyRequests, Details: &metav1.StatusDetails{RetryAfterSeconds: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{})
			pod := s.pod("vm")
			refusal.Message = "it is migrating"
			webhook := s.refuse(registrationv1.Create, "pods/eviction", pod, refusal)

			r := s.start()

			r.awaitBlocker(api.BlockerPod, "vm", "it is migrating", "webhook")
			r.assertWaits()
			remove(s, webhook)
			r.assertRecovers(pod)
			calls := s.evictions("vm")
			require.Len(t, calls, 2)
			assert.EqualValues(t, refusal.Code, calls[0].Response.Code)
			assert.GreaterOrEqual(t, calls[1].ReceivedAt.Sub(calls[0].ReceivedAt), throttle)
		})
	}
}

func TestANamespaceBeingDeletedIsAWait(t *testing.T) {
	s := newScene(t, setup{})
	namespace := create(s, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Name + "-doomed"}})
	pod := s.pod("job", inNamespace(namespace.Name))
	// Or the namespace's controller would delete the pod before the drain could try.
	webhook := s.refuse(registrationv1.Delete, "pods", pod, metav1.Status{Code: http.StatusForbidden, Message: "not yet"})
	remove(s, namespace)

	r := s.start()

	r.awaitBlocker(api.BlockerPod, "job", "namespace is being deleted")
	r.assertWaits()
	remove(s, webhook)
	s.await("the pod's deletion", func() error { return s.Cluster.Kubelet.StopPod(s.ctx, pod) })
	r.assertRecovers(pod)
}

func TestAPIThrottlingIsNotTakenForABudget(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	pod := s.pod("job")
	const delay = 10 * time.Second
	var first sync.Once
	throttledAt := make(chan time.Time, 1)
	s.startWorkerBehind(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if isEviction(r) {
			first.Do(func() {
				throttledAt <- time.Now()
				// As API priority and fairness words it.
				forward = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Retry-After", "10")
					http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
				})
			})
		}
		forward.ServeHTTP(w, r)
	})

	r := s.start()

	r.awaitBlocker(api.BlockerPod, "job", "throttling")
	r.assertRecovers(pod)
	calls := s.evictions("job")
	require.Len(t, calls, 1)
	assert.GreaterOrEqual(t, calls[0].ReceivedAt.Sub(<-throttledAt), delay, "Retry-After was not honoured")
}

// refuse puts a real admission webhook in force that refuses one operation in a pod's namespace.
func (s *scene) refuse(operation registrationv1.OperationType, resource string, pod *corev1.Pod, refusal metav1.Status) *registrationv1.ValidatingWebhookConfiguration {
	s.t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if assert.NoError(s.t, json.NewDecoder(r.Body).Decode(&review)) {
			review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Result: &refusal}
			_ = json.NewEncoder(w).Encode(review) // the API server reports a broken answer
		}
	}))
	s.t.Cleanup(server.Close)
	bundle, err := cert.EncodeCertificates(server.Certificate())
	require.NoError(s.t, err)

	webhook := create(s, &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name:              "refuse.example.com",
			ClientConfig:      registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: bundle},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: pod.Namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{operation},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource}},
			}},
			SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		}},
	})
	s.await("the webhook to be in force", func() error {
		err := s.rehearse(operation, pod)
		return unless(err != nil && strings.Contains(err.Error(), refusal.Message), "the rehearsal gave %v", err)
	})
	return webhook
}

// rehearse makes a dry run of a pod's eviction (a create) or deletion.
func (s *scene) rehearse(operation registrationv1.OperationType, pod *corev1.Pod) error {
	dryRun := &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
	core := s.Cluster.Client.CoreV1()
	if operation == registrationv1.Delete {
		return core.Pods(pod.Namespace).Delete(s.ctx, pod.Name, *dryRun)
	}
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: dryRun}
	return core.RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		SubResource("eviction").MaxRetries(0).Body(eviction).Do(s.ctx).Error()
}

func TestAnAPIServerThatIsStillStartingIsNotTakenForAMissingPermission(t *testing.T) {
	s := newScene(t, setup{noWorker: true})
	var denials atomic.Int32
	s.startWorkerBehind(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		switch starting := denials.Load() < 3; {
		case starting && r.URL.Path == "/readyz":
			http.Error(w, "informer-sync failed", http.StatusInternalServerError)
		case starting && strings.HasSuffix(r.URL.Path, "/eviction"):
			denials.Add(1)
			http.Error(w, `user "worker" cannot create resource "pods/eviction"`, http.StatusForbidden)
		default:
			forward.ServeHTTP(w, r)
		}
	})
	pod := s.pod("work")

	s.start().assertRecovers(pod)

	assert.EqualValues(t, 3, denials.Load())
}
