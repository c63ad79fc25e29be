package gateway

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"
)

func writeCertificate(t *testing.T, dir string) (certFile, keyFile string) {
	t.Helper()
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("gateway", nil, nil)
	require.NoError(t, err)
	certFile, keyFile = filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	require.NoError(t, os.WriteFile(certFile, certPEM, 0o600))
	require.NoError(t, os.WriteFile(keyFile, keyPEM, 0o600))
	return certFile, keyFile
}

func TestASealHoldsForOneNodeOnEveryWorkerAndAfterARenewal(t *testing.T) {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	certFile, keyFile := writeCertificate(t, dir)
	one, err := loadKeys(certFile, keyFile, log)
	require.NoError(t, err)
	other, err := loadKeys(certFile, keyFile, log)
	require.NoError(t, err)
	sealed := one.seal("gpu-1", []byte("task"))
	before, _ := other.current()

	writeCertificate(t, dir)
	after, err := other.tlsConfig().GetCertificate(nil)
	require.NoError(t, err)
	assert.NotEqual(t, before.Certificate, after.Certificate)

	token, own := other.unseal("gpu-1", sealed)
	assert.True(t, own)
	assert.Equal(t, "task", string(token))
	_, own = other.unseal("gpu-2", sealed)
	assert.False(t, own, "another node")
	_, own = other.unseal("gpu-1", append(sealed, '!'))
	assert.False(t, own, "another task")

	require.NoError(t, os.Remove(keyFile))
	kept, err := other.tlsConfig().GetCertificate(nil)
	require.NoError(t, err)
	assert.Same(t, after, kept)
}
