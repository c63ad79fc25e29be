package vendors

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

const (
	information = "Model: \t\t NVIDIA H100\nGPU UUID: \t GPU-6F1C0C3E-7a52-4d0b-9a55-0d8c6b1e2f34\nDevice Minor: \t 3\n"
	properties  = "cpu_cores_count 0\nlocation_id 49410\ndomain 1\ndrm_render_minor 130\n"
	amdMetrics  = "[WARN] not in the render group\n" + `[{"gpu": 0, "ecc": {"total_uncorrectable_count": "N/A"}}]`
	intelReport = `{"device_id": 0, "power_health": {"status": "Warning"}, "memory_health": {"status": "Critical", "description": "worn out"}}`
)

func TestTheNVIDIADriversInformation(t *testing.T) {
	uuid, minor := parseInformation(information)
	assert.Equal(t, "6f1c0c3e-7a52-4d0b-9a55-0d8c6b1e2f34", uuid)
	assert.Equal(t, new(3), minor)

	uuid, minor = parseInformation("GPU UUID: \t GPU-????????-????-????-????-????????????\nDevice Minor: \t -1\n")
	assert.Empty(t, uuid)
	assert.Nil(t, minor)
}

func TestNVIDIASMIComplaints(t *testing.T) {
	assert.NoError(t, nvidiaComplaint("    Reset Required : No\n    Fan Speed : N/A\n"))
	assert.ErrorContains(t, nvidiaComplaint("    Name : H100\n    ECC Mode : [GPU requires reset]\n"), "ECC Mode")
	assert.False(t, nvidiaSuccess.MatchString("GPU 0 was unsuccessfully reset"))
}

func TestAPartitionIsPlacedAtItsCard(t *testing.T) {
	position, minor := parseKFDProperties(properties)
	assert.Equal(t, "0001:c1:00", position)
	assert.EqualValues(t, 130, minor)
}

func TestAMDReports(t *testing.T) {
	assert.NoError(t, amdAnswers(amdMetrics))
	assert.ErrorContains(t, amdAnswers(`{"error": "driver not loaded", "code": -1}`), "driver not loaded")
	assert.ErrorContains(t, amdAnswers("Traceback"), "no JSON")
	assert.NoError(t, unretiredPages("0x01 : 0x1000 : R\n"))
	assert.ErrorContains(t, unretiredPages("0x01 : 0x1000 : P\n0x02 : 0x1000 : F\n"), "2 bad")
}

func TestIntelReports(t *testing.T) {
	assert.EqualError(t, intelHealth(intelReport), "memory_health is critical: worn out")
	assert.NoError(t, intelHealth(strings.Replace(intelReport, "Critical", "Unknown", 1)))
	assert.ErrorContains(t, intelHealth(`{"error": "device not found"}`), "device not found")
	assert.Error(t, intelHealth(""))
}

func FuzzVendorOutput(f *testing.F) {
	for _, seed := range []string{information, properties, amdMetrics, intelReport, `{"a": {"status": []}}`, "[\n[\n{", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, output string) {
		if uuid, _ := parseInformation(output); uuid != "" {
			require.Len(t, uuid, 36)
		}
		position, _ := parseKFDProperties(output)
		_, err := gpu.ParseAddress(position)
		require.NoError(t, err)
		for _, problem := range []error{nvidiaComplaint(output), unretiredPages(output), amdAnswers(output), intelHealth(output)} {
			require.LessOrEqual(t, len(check("name", problem).Detail), 300)
		}
		if !strings.Contains(output, "{") {
			require.Error(t, amdAnswers(output), "no report passed for a healthy one")
			require.Error(t, intelHealth(output), "no report passed for a healthy one")
		}
	})
}
