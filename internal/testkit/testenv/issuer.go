package testenv

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	clientCertFile = "client.crt"
	clientKeyFile  = "client.key"
)

// issuer is one generation of a production Temporal's credentials: its certificates, and the key that signs API keys.
type issuer struct {
	*authority
	serving, client tls.Certificate
	trusted         *x509.CertPool
}

// newIssuer writes the authority's, the server's and a client's files into dir, over any earlier ones.
func newIssuer(dir string) (*issuer, error) {
	a, err := newAuthority(dir)
	if err != nil {
		return nil, err
	}
	i := &issuer{authority: a, trusted: x509.NewCertPool()}
	i.trusted.AddCert(a.cert)
	cert, key, err := a.issue(pkix.Name{CommonName: "gpu-recovery"}, x509.ExtKeyUsageClientAuth)
	if err != nil {
		return nil, err
	}
	var clientErr, servingErr error
	i.client, clientErr = tls.X509KeyPair(cert, key)
	i.serving, servingErr = tls.LoadX509KeyPair(filepath.Join(dir, servingCertFile), filepath.Join(dir, servingKeyFile))
	return i, errors.Join(clientErr, servingErr,
		os.WriteFile(filepath.Join(dir, clientCertFile), cert, 0o600), os.WriteFile(filepath.Join(dir, clientKeyFile), key, 0o600))
}

// tlsConfig serves for both ends of a connection.
func (i *issuer) tlsConfig(own tls.Certificate) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{own}, NextProtos: []string{"h2"},
		RootCAs: i.trusted, ServerName: loopback, ClientCAs: i.trusted, ClientAuth: tls.RequireAndVerifyClientCert,
	}
}

var base64URL = base64.RawURLEncoding.EncodeToString

// keySet is the JWKS by which Temporal checks API keys.
func (i *issuer) keySet() any {
	point, _ := i.key.PublicKey.Bytes() // a key that was just made is valid
	return map[string]any{"keys": []map[string]string{
		{"kty": "EC", "crv": "P-256", "alg": "ES256", "kid": "only", "x": base64URL(point[1:33]), "y": base64URL(point[33:])},
	}}
}

// apiKey is a JWT with one permission, such as NAMESPACE:write.
func (i *issuer) apiKey(permission string) string {
	claims, _ := json.Marshal(map[string]any{"sub": permission, "permissions": []string{permission}}) // strings cannot fail
	signed := base64URL([]byte(`{"alg":"ES256","kid":"only"}`)) + "." + base64URL(claims)
	digest := sha256.Sum256([]byte(signed))
	r, s, _ := ecdsa.Sign(rand.Reader, i.key, digest[:]) // nor can this, with a valid key
	return signed + "." + base64URL(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
}

// issuers has the issuer behind each address that asks for mTLS. A relay to such an address ends
// TLS on both sides, so that it sees what passes, and then is one itself.
var issuers sync.Map

// relayTLS returns a relay's configurations as a server and as a client, which are nil if its target is plain.
func relayTLS(address, target string) (near, far *tls.Config) {
	found, secure := issuers.Load(target)
	if !secure {
		issuers.Delete(address) // the port may have been another relay's
		return nil, nil
	}
	issuers.Store(address, found)
	i := found.(*issuer)
	return i.tlsConfig(i.serving), i.tlsConfig(i.client)
}

// RelayCredentials are for a gRPC relay that listens on an address: as a server, and as a client of its target.
func RelayCredentials(address, target string) (near, far credentials.TransportCredentials) {
	serving, dialing := relayTLS(address, target)
	if serving == nil {
		return insecure.NewCredentials(), insecure.NewCredentials()
	}
	return credentials.NewTLS(serving), credentials.NewTLS(dialing)
}
