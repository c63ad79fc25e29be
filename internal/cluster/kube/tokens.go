package kube

import (
	"context"
	"fmt"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// nodeNameExtra is set by the API server, from the pod or the Node that a token is bound to.
const nodeNameExtra = "authentication.kubernetes.io/node-name"

// NodeOfToken returns the node that a service account's token is bound to, or else why the token is refused.
// The account matters, since any pod may ask for a token with any audience.
func (c *Client) NodeOfToken(ctx context.Context, token, audience string, account types.NamespacedName) (node, refusal string, _ error) {
	review, err := c.api.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{audience}},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", "", fmt.Errorf("asking the API server: %w", err)
	}
	switch status := review.Status; {
	case !status.Authenticated || !slices.Contains(status.Audiences, audience):
		return "", fmt.Sprintf("it is no valid token with the audience %s (%s)", audience, status.Error), nil
	case status.User.Username != "system:serviceaccount:"+account.Namespace+":"+account.Name:
		return "", fmt.Sprintf("it is of %s, and the agents' service account is %s", status.User.Username, account), nil
	case len(status.User.Extra[nodeNameExtra]) != 1:
		return "", "it is bound to no node, which takes a pod's projected token and Kubernetes 1.30 or later", nil
	default:
		return status.User.Extra[nodeNameExtra][0], "", nil
	}
}
