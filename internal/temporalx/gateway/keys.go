package gateway

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"
	"sync"
)

// keysKept lets a task outlive a few renewals of the certificate.
const keysKept = 4

// keys has the gateway's certificate, and seals task tokens with its private key, which all workers share.
// Temporal does not sign those tokens, so an agent could otherwise make up one for any task.
type keys struct {
	certFile, keyFile string
	log               *slog.Logger

	mu          sync.Mutex
	certificate *tls.Certificate
	// sealing has the latest first.
	sealing [][]byte
}

func loadKeys(certFile, keyFile string, log *slog.Logger) (*keys, error) {
	k := &keys{certFile: certFile, keyFile: keyFile, log: log}
	return k, k.reload()
}

func (k *keys) reload() error {
	certificate, err := tls.LoadX509KeyPair(k.certFile, k.keyFile)
	if err != nil {
		return fmt.Errorf("reading the gateway's certificate: %w", err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	if err != nil {
		return fmt.Errorf("reading the gateway's key: %w", err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.certificate = &certificate; len(k.sealing) == 0 || !bytes.Equal(k.sealing[0], key) {
		k.sealing = append([][]byte{key}, k.sealing[:min(len(k.sealing), keysKept-1)]...)
	}
	return nil
}

func (k *keys) current() (*tls.Certificate, [][]byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.certificate, k.sealing
}

func (k *keys) tlsConfig() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if err := k.reload(); err != nil {
			k.log.Warn("The gateway keeps its last good certificate", "error", err)
		}
		certificate, _ := k.current()
		return certificate, nil
	}}
}

func (k *keys) seal(node string, token []byte) []byte {
	_, sealing := k.current()
	return append(signature(sealing[0], node, token), token...)
}

// unseal returns Temporal's own token, if it was sealed for this node.
func (k *keys) unseal(node string, sealed []byte) ([]byte, bool) {
	if len(sealed) <= sha256.Size {
		return nil, false
	}
	token := sealed[sha256.Size:]
	_, sealing := k.current()
	return token, slices.ContainsFunc(sealing, func(key []byte) bool { return hmac.Equal(signature(key, node, token), sealed[:sha256.Size]) })
}

func signature(key []byte, node string, token []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(append([]byte("gpu-recovery task of "+node+"\x00"), token...))
	return mac.Sum(nil)
}
