package contract

import "slices"

// Examination is the cluster's part of `doctor`, and the nodes whose agents are to be asked.
type Examination struct {
	Findings []Finding `json:"findings"`
	GPUNodes []string  `json:"gpuNodes,omitempty"`
	// Guessed is set when no node is known to have a GPU, so that GPUNodes are all the nodes.
	Guessed bool    `json:"guessed,omitempty"`
	Demands Demands `json:"demands,omitzero"`
}

// Finding is one result of a check.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
	// Nodes are those that it applies to.
	Nodes []string `json:"nodes,omitempty"`
	// MoreNodes counts those that did not fit.
	MoreNodes int `json:"moreNodes,omitempty"`
}

// Level says how bad a finding is.
type Level string

// The levels. A problem stops recoveries; a warning does not.
const (
	LevelOK      Level = "ok"
	LevelWarning Level = "warning"
	LevelProblem Level = "problem"
)

// MergeFindings joins the findings that differ only in their nodes.
func MergeFindings(findings []Finding) []Finding {
	var merged []Finding
	for _, f := range findings {
		i := slices.IndexFunc(merged, func(m Finding) bool { return m.Check == f.Check && m.Detail == f.Detail && m.Fix == f.Fix })
		if i < 0 {
			merged = append(merged, f)
		} else {
			merged[i].Nodes = append(merged[i].Nodes, f.Nodes...)
			merged[i].MoreNodes += f.MoreNodes
		}
	}
	return merged
}

// FitFindings cuts the longest lists of nodes, so that the findings fit in one payload of Temporal.
func FitFindings(findings []Finding) []Finding {
	const maxNameBytes, perName = 512 << 10, 3
	for most := 1 << 13; ; most /= 2 {
		size := 0
		for i, f := range findings {
			if cut := len(f.Nodes) - most; cut > 0 {
				findings[i].Nodes, findings[i].MoreNodes = f.Nodes[:most], f.MoreNodes+cut
			}
			for _, node := range findings[i].Nodes {
				size += len(node) + perName
			}
		}
		if size <= maxNameBytes {
			return findings
		}
	}
}
