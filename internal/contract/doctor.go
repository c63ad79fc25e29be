package contract

import (
	"fmt"
	"slices"
)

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
	places := map[[3]string]int{}
	for _, f := range findings {
		key := [3]string{f.Check, f.Detail, f.Fix}
		if i, seen := places[key]; !seen {
			places[key], merged = len(merged), append(merged, f)
		} else {
			merged[i].Nodes = append(merged[i].Nodes, f.Nodes...)
			merged[i].MoreNodes += f.MoreNodes
		}
	}
	return merged
}

// FitFindings cuts the longest lists of nodes, and if need be the mildest findings, so that the findings fit in one payload of Temporal.
func FitFindings(findings []Finding) []Finding {
	const maxNameBytes, perName = 512 << 10, 3
	findings = worstFindings(findings)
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

// worstFindings keeps the order of those that it keeps.
func worstFindings(findings []Finding) (kept []Finding) {
	// JSON spells some characters in six bytes, so even the worst texts leave room for the nodes.
	const maxTextBytes, perFinding = 224 << 10, 32
	size, dropped := 0, make([]bool, len(findings))
	for _, level := range []Level{LevelProblem, LevelWarning, LevelOK} {
		for i, f := range findings {
			if f.Level == level {
				size += len(f.Detail) + len(f.Fix) + perFinding
				dropped[i] = size > maxTextBytes
			}
		}
	}
	if !slices.Contains(dropped, true) {
		return findings
	}
	for i, f := range findings {
		if !dropped[i] {
			kept = append(kept, f)
		}
	}
	return append(kept, Finding{
		Check: "findings", Level: LevelWarning, Detail: fmt.Sprintf("%d more did not fit", len(findings)-len(kept)),
		Fix: "Mend these first, or check fewer nodes: gpu-recovery doctor NODE...",
	})
}
