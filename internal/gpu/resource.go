package gpu

import "regexp"

// Beside names with "gpu" in them: MIG profiles, and AMD's partition modes.
var (
	gpuResource     = regexp.MustCompile(`gpu|^nvidia\.com/mig-|^amd\.com/[sdtqc]px_`)
	monitorResource = regexp.MustCompile(`monitoring$`)
)

// IsResource reports whether an extended resource hands out GPUs for work.
func IsResource(name string) bool {
	return gpuResource.MatchString(name) && !monitorResource.MatchString(name)
}
