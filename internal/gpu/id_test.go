package gpu

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
)

func TestEverySpellingNamesTheSameGPU(t *testing.T) {
	ids, err := ParseIDs([]string{
		"0000:3b:00.0", "3B:00.0", "0000:3b:00", "00000000:3B:00.0", "3b:00", " 3b:0.0\r\n", "PCI:0000:3b:00", "pci@0000:3b:00.0",
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"0000:3b:00.0"}, ids)

	ids, err = ParseIDs([]string{"GPU-8D1F0C2A-1111-2222-3333-444455556666", "8d1f0c2a-1111-2222-3333-444455556666", "10000:01:00.1"})
	require.NoError(t, err)
	assert.Equal(t, []string{"8d1f0c2a-1111-2222-3333-444455556666", "10000:01:00.1"}, ids)
}

func TestBadGPUsAreRefusedByName(t *testing.T) {
	for want, ids := range map[string][]string{
		"never means all":   {},
		"is an index":       {"3"},
		"cannot be mixed":   {"ALL", "3b:00.0"},
		`"3b:20.0" is not`:  {"3b:20.0"},
		`"3b:00.8" is not`:  {"3b:00.8"},
		`"../reset" is not`: {"../reset"},
		`"" is not`:         {""},
		"the limit is 128":  make([]string, MaxIDs+1),
	} {
		_, err := ParseIDs(ids)
		assert.ErrorContains(t, err, want)
	}
}

func TestMethods(t *testing.T) {
	for text, want := range map[api.Method]api.Method{"": api.MethodAuto, "FLR": api.MethodFLR} {
		method, err := ParseMethod(text)
		require.NoError(t, err)
		assert.Equal(t, want, method)
	}
	_, err := ParseMethod("hammer")
	assert.ErrorContains(t, err, `"hammer"; the methods are auto, rebind`)
}

func TestResourcesThatHandOutGPUs(t *testing.T) {
	for name, want := range map[string]bool{
		"nvidia.com/gpu": true, "nvidia.com/mig-1g.10gb": true, "amd.com/cpx_nps4": true, "gpu.intel.com/xe": true,
		"gpu.intel.com/xe_monitoring": false, "nvidia.com/mlnxnics": false, "cpu": false, "hugepages-2Mi": false,
	} {
		assert.Equal(t, want, IsResource(name), name)
	}
}

func FuzzParseIDs(f *testing.F) {
	for _, seed := range []string{"3B:00.0", "00000000:3B:00.0", "all", "GPU-8d1f0c2a-1111-2222-3333-444455556666", "../x", "7"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ids, err := ParseIDs([]string{text})
		if err != nil {
			require.Less(t, len(err.Error()), 1000)
			return
		}
		require.Empty(t, strings.Trim(ids[0], "0123456789abcdefl:.-"), "an ID becomes part of a path")
		again, err := ParseIDs(ids)
		require.NoError(t, err)
		require.Equal(t, ids, again)
	})
}
