package fakehost_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
)

func newHost(t *testing.T, options ...fakehost.Option) *fakehost.Host {
	t.Helper()
	host, err := fakehost.New(t.TempDir(), options...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, host.Close()) })
	return host
}

func trigger(host *fakehost.Host, address, attribute string) error {
	return os.WriteFile(filepath.Join(host.Root(), "sys/bus/pci/devices", address, attribute), []byte("1"), 0o644)
}

func TestABusResetIsRefusedWhileAnotherFunctionIsOnTheBus(t *testing.T) {
	host := newHost(t, fakehost.WithGPUs(fakehost.GPU{Address: fakehost.GPU0, Audio: true, ResetMethods: "bus"}))
	require.Error(t, trigger(host, fakehost.GPU0, "reset"))
	require.Empty(t, host.Resets())

	require.NoError(t, trigger(host, "0000:3b:00.1", "remove"))
	require.NoError(t, trigger(host, fakehost.GPU0, "reset"))
	require.Len(t, host.Resets(), 1)
	assert.Equal(t, api.MethodSBR, host.Resets()[0].Method)
}

func TestAProcessCanHaveMoreHostsThanInotifyInstances(t *testing.T) {
	for range 140 {
		host := newHost(t, fakehost.WithGPUs(fakehost.GPU{Address: fakehost.GPU0}))
		require.NoError(t, trigger(host, fakehost.GPU0, "reset"))
		require.Len(t, host.Resets(), 1)
	}
}

func TestARootThatHoldsAnythingIsLeftAlone(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(root, "sys"), 0o755))
	_, err := fakehost.New(root)
	assert.ErrorContains(t, err, "not empty")
}
