package methods

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// MaxTextBytes is the longest text that is kept of an agent's.
const MaxTextBytes = 800

// The limits of one node's survey, so that no agent can spoil the checks of the fleet.
const (
	maxSurveyBytes = 256 << 10
	maxGPUs        = 128
	maxProblems    = 32
	maxMethods     = 16
	maxNameBytes   = 40
)

// ReadSurvey decodes an agent's answer, and cuts it to size. It refuses one with too many GPUs, since a part of them would mislead.
func ReadSurvey(data []byte) (gpu.Survey, error) {
	if len(data) > maxSurveyBytes {
		return gpu.Survey{}, fmt.Errorf("the agent's answer is %d bytes; the limit is %d", len(data), maxSurveyBytes)
	}
	var survey gpu.Survey
	if err := json.Unmarshal(data, &survey); err != nil {
		return gpu.Survey{}, fmt.Errorf("the agent's answer cannot be read: %w", err)
	}
	if len(survey.GPUs) > maxGPUs {
		return gpu.Survey{}, fmt.Errorf("the agent lists %d GPUs; the limit is %d", len(survey.GPUs), maxGPUs)
	}
	survey.Version = text.Line(survey.Version, maxNameBytes)
	problems, methods := map[gpu.Problem]bool{}, map[api.Method]bool{}
	for i := range survey.GPUs {
		item := &survey.GPUs[i]
		item.Address, item.Vendor = gpu.Address(text.Line(string(item.Address), maxNameBytes)), text.Line(item.Vendor, maxNameBytes)
		item.Methods = admit(item.Methods, methods, maxMethods, func(m api.Method) api.Method { return api.Method(text.Line(string(m), maxNameBytes)) })
		item.Problems = admit(item.Problems, problems, maxProblems, func(p gpu.Problem) gpu.Problem {
			p.Detail, p.Fix = text.Line(p.Detail, MaxTextBytes), text.Line(p.Fix, MaxTextBytes)
			return p
		})
	}
	return survey, nil
}

// admit keeps each item once, cut, if it is among the first different ones of the node.
func admit[T comparable](items []T, seen map[T]bool, limit int, cut func(T) T) (kept []T) {
	for _, item := range items {
		if item = cut(item); (seen[item] || len(seen) < limit) && !slices.Contains(kept, item) {
			seen[item], kept = true, append(kept, item)
		}
	}
	return kept
}
