package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// Need is a set of verbs on one resource, which may be "resource/subresource".
type Need struct {
	Group, Resource, Namespace string
	Verbs                      []string
}

// Needs lists what recoveries ask of the API server.
func Needs() []Need {
	read := []string{"list", "watch"}
	return []Need{
		{Resource: "nodes", Verbs: []string{"get", "list", "watch", "patch"}},
		{Resource: "pods", Verbs: []string{"list", "watch", "delete"}},
		{Resource: "pods/eviction", Verbs: []string{"create"}},
		{Resource: "events", Verbs: []string{"create"}},
		{Group: "policy", Resource: "poddisruptionbudgets", Verbs: read},
		{Group: "resource.k8s.io", Resource: "resourceclaims", Verbs: read},
		{Group: "resource.k8s.io", Resource: "resourceslices", Verbs: read},
		{Resource: "pods/status", Verbs: []string{"patch"}},
		{Group: "apps", Resource: "daemonsets", Verbs: []string{"get"}},
	}
}

// DeviceRuleNeed is what quarantining single devices takes.
func DeviceRuleNeed() Need {
	return Need{Group: "resource.k8s.io", Resource: "devicetaintrules", Verbs: []string{"create", "deletecollection"}}
}

// GatewayNeed is what checking an agent's token takes.
func GatewayNeed() Need {
	return Need{Group: "authentication.k8s.io", Resource: "tokenreviews", Verbs: []string{"create"}}
}

// ValidationNeeds are what a validation Job takes, and the dry run of its pod.
func ValidationNeeds(namespace string) []Need {
	return []Need{
		{Group: "batch", Resource: "jobs", Namespace: namespace, Verbs: []string{"create", "get"}},
		{Resource: "pods", Namespace: namespace, Verbs: []string{"create"}},
	}
}

// HandOverNeeds are what these hand-overs take, beyond Needs.
func HandOverNeeds(specs ...contract.HandOver) (needs []Need) {
	if slices.ContainsFunc(specs, func(h contract.HandOver) bool { return h.Condition != nil }) {
		needs = append(needs, Need{Resource: "nodes/status", Verbs: []string{"patch"}})
	}
	if slices.ContainsFunc(specs, func(h contract.HandOver) bool { return h.DeleteNode }) {
		needs = append(needs, Need{Resource: "nodes", Verbs: []string{"delete"}})
	}
	return needs
}

// Denied returns what the worker may not do of the needs, each as "verb resource".
func (c *Client) Denied(ctx context.Context, needs ...Need) ([]string, error) {
	var denied []string
	for _, need := range needs {
		resource, subresource, _ := strings.Cut(need.Resource, "/")
		for _, verb := range need.Verbs {
			review, err := c.api.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
					Group: need.Group, Resource: resource, Subresource: subresource, Namespace: need.Namespace, Verb: verb,
				}},
			}, metav1.CreateOptions{})
			if err != nil {
				return nil, fmt.Errorf("asking what the worker may do: %w", err)
			}
			if !review.Status.Allowed {
				denied = append(denied, verb+" "+need.Resource)
			}
		}
	}
	return denied, nil
}

// ServerReady returns nil once the API server has loaded all that it needs, the roles among it.
func (c *Client) ServerReady(ctx context.Context) error {
	if err := c.api.CoreV1().RESTClient().Get().AbsPath("/readyz").Timeout(requestTimeout).Do(ctx).Error(); err != nil {
		return fmt.Errorf("the API server is not ready: %w", err)
	}
	return nil
}
