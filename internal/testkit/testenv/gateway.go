package testenv

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"os"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GatewayAccount is the service account of a site's agents.
const GatewayAccount = "agents"

// Gateway is the address and the certificate at which one of a site's workers serves its agents.
type Gateway struct {
	Address, CAFile string

	site              *Site
	certFile, keyFile string
}

// NewGateway makes what a gateway needs. A worker that is started with WorkerFlags serves it.
func (s *Site) NewGateway(ctx context.Context) (*Gateway, error) {
	var port string
	if err := reservePorts(ctx, &port); err != nil {
		return nil, err
	}
	g := &Gateway{
		Address: local(port), CAFile: s.Cluster.path(authorityCertFile), site: s,
		certFile: filepath.Join(s.Dir, "gateway.crt"), keyFile: filepath.Join(s.Dir, "gateway.key"),
	}
	_, err := Create(ctx, s.Cluster, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: GatewayAccount}})
	return g, errors.Join(err, g.Renew())
}

// Twin is the same gateway at another address, for a second worker.
func (g *Gateway) Twin(ctx context.Context) (*Gateway, error) {
	var port string
	err := reservePorts(ctx, &port)
	twin := *g
	twin.Address = local(port)
	return &twin, err
}

// Renew writes a certificate with a new key.
func (g *Gateway) Renew() error {
	certPEM, keyPEM, err := g.site.Cluster.authority.issue(pkix.Name{CommonName: "gateway"}, x509.ExtKeyUsageServerAuth)
	return errors.Join(err, os.WriteFile(g.certFile, certPEM, 0o600), os.WriteFile(g.keyFile, keyPEM, 0o600))
}

// WorkerFlags have a worker serve the gateway.
func (g *Gateway) WorkerFlags() []string {
	return []string{
		"--gateway-listen", g.Address, "--gateway-cert", g.certFile, "--gateway-key", g.keyFile, "--gateway-service-account", g.site.Name + "/" + GatewayAccount,
	}
}

// Token asks for a token as a kubelet does. It may be bound to a Pod, a Node or nothing.
func (g *Gateway) Token(ctx context.Context, account string, bound *authenticationv1.BoundObjectReference, audiences ...string) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences: audiences, BoundObjectRef: bound, ExpirationSeconds: new(int64(tokenLife.Seconds())),
	}}
	token, err := g.site.Cluster.Client.CoreV1().ServiceAccounts(g.site.Name).CreateToken(ctx, account, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return token.Status.Token, nil
}

// TokenFile writes an agent's token. It is bound to the Node, so that no pod has to be on it.
func (g *Gateway) TokenFile(ctx context.Context, node string) (string, error) {
	token, err := g.Token(ctx, GatewayAccount, &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Node", Name: node}, "gpu-recovery")
	path := filepath.Join(g.site.Dir, node+".token")
	return path, errors.Join(err, os.WriteFile(path, []byte(token+"\n"), 0o600))
}

// StartAgent starts an agent whose Temporal settings lead nowhere. The gateway's worker must be running.
func (g *Gateway) StartAgent(ctx context.Context, node, hostRoot string, flags ...string) (*Daemon, error) {
	tokenFile, err := g.TokenFile(ctx, node)
	if err != nil {
		return nil, err
	}
	return g.site.StartAgentVia(ctx, "no-temporal.invalid:1", node, hostRoot, append(flags, "--gateway", g.Address, "--token-file", tokenFile, "--gateway-ca", g.CAFile)...)
}
