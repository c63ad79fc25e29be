package methods

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// Answer is an agent's survey, or the Failure to get one.
type Answer struct {
	Node    string
	Survey  gpu.Survey
	Failure string
}

// Verdict is a finding about rules.
type Verdict struct {
	contract.Finding
	// Nowhere is set when they would fail on every node that answered.
	Nowhere bool
}

// Judge says where each demand is not met. With no telling answer it says nothing.
func Judge(demands contract.Demands, answers []Answer) (verdicts []Verdict) {
	answers = telling(demands, answers)
	if len(answers) == 0 || len(demands.Rules) == 0 {
		return nil
	}
	for _, demand := range demands.Rules {
		verdicts = append(verdicts, judge(demand, answers)...)
	}
	if len(verdicts) == 0 {
		detail := fmt.Sprintf("every rule has a usable method on the %d node(s) that answered", len(answers))
		return []Verdict{{Finding: contract.Finding{Check: contract.CheckMethods, Level: contract.LevelOK, Detail: detail}}}
	}
	return verdicts
}

// Unanswered has the findings for when Judge has no answer to go by.
func Unanswered(demands contract.Demands, answers []Answer) (findings []contract.Finding) {
	if len(telling(demands, answers)) > 0 {
		return nil
	}
	// An agent that is busy, or whose node has opted out, may well allow the methods.
	noAgent := !slices.ContainsFunc(answers, func(a Answer) bool { return len(a.Survey.GPUs) > 0 })
	for _, demand := range demands.Rules {
		finding := contract.Finding{
			Check: contract.CheckMethods, Level: contract.LevelWarning, Fix: "Check the agents: gpu-recovery doctor",
			Detail: fmt.Sprintf("no agent says whether it can reset a GPU for %s", named(demand)),
		}
		if noAgent && len(demand.Methods) > 0 {
			finding.Level, finding.Detail = contract.LevelProblem, fmt.Sprintf("%s would fail: no agent with a GPU answers, so none allows %s", named(demand), either(demand.Methods))
		}
		findings = append(findings, finding)
	}
	return findings
}

// telling keeps the answers that say what a rule could do on a node.
func telling(demands contract.Demands, answers []Answer) []Answer {
	optedOut := map[string]bool{}
	for _, node := range demands.OptedOut {
		optedOut[node] = true
	}
	return slices.DeleteFunc(slices.Clone(answers), func(a Answer) bool { return optedOut[a.Node] || len(a.Survey.GPUs) == 0 || isBusy(a.Survey.GPUs) })
}

// isBusy recognises a node in mid-reset, whose agent then offers no method but perhaps a reboot.
func isBusy(gpus []gpu.SurveyItem) bool {
	offers := func(item gpu.SurveyItem) bool {
		return slices.ContainsFunc(item.Methods, func(m api.Method) bool { return m != api.MethodReboot })
	}
	return !slices.ContainsFunc(gpus, offers) && slices.ContainsFunc(gpus, func(item gpu.SurveyItem) bool { return len(item.Problems) > 0 })
}

func judge(demand contract.Demand, answers []Answer) (verdicts []Verdict) {
	add := func(level contract.Level, nodes []string, nowhere bool, fix, format string, args ...any) {
		finding := contract.Finding{Check: contract.CheckMethods, Level: level, Nodes: nodes, Detail: fmt.Sprintf(format, args...), Fix: fix}
		verdicts = append(verdicts, Verdict{Finding: finding, Nowhere: nowhere})
	}
	t := count(demand, answers)
	if t.nodes == 0 {
		add(contract.LevelWarning, nil, false, "Nothing, if such nodes are still to come.", "no agent has a GPU of %s, which alone has the faults of %s", demand.Vendor, named(demand))
		demand.Vendor = ""
		t = count(demand, answers)
	}
	if len(t.lackGPU) > 0 {
		add(contract.LevelProblem, t.lackGPU, len(t.lackGPU) == t.nodes, "Give gpus: [all], or addresses that every node has. gpu-recovery inspect NODE lists them.",
			"%s would fail: the node does not have all of %s", named(demand), text.List(demand.GPUs, 8))
	}
	unoffered := slices.DeleteFunc(slices.Clone(demand.Methods), func(m api.Method) bool { return slices.Contains(t.offered, m) })
	switch {
	case len(t.lackMethod) > 0 && len(t.offered) == 0:
		add(contract.LevelProblem, nil, true, fixFor(demand.Methods), "%s would fail: no agent allows or supports %s", named(demand), either(demand.Methods))
		return verdicts
	case len(t.lackMethod) > 0:
		add(contract.LevelProblem, t.lackMethod, false, fixFor(demand.Methods), "%s would fail: a GPU cannot be reset by %s", named(demand), either(demand.Methods))
	}
	if len(t.offered) > 0 && len(unoffered) > 0 {
		add(contract.LevelWarning, nil, false, fixFor(unoffered), "no agent allows or supports %s, so %s would go without", either(unoffered), named(demand))
	}
	return verdicts
}

// tally is how the nodes that a demand concerns meet it.
type tally struct {
	nodes               int
	lackGPU, lackMethod []string
	// offered are those of its methods that some GPU has.
	offered []api.Method
}

func count(demand contract.Demand, answers []Answer) (t tally) {
	for _, answer := range answers {
		gpus := slices.DeleteFunc(slices.Clone(answer.Survey.GPUs), func(item gpu.SurveyItem) bool { return demand.Vendor != "" && item.Vendor != demand.Vendor })
		if len(gpus) == 0 {
			continue
		}
		t.nodes++
		if len(demand.GPUs) > 0 {
			var all bool
			if gpus, all = pick(gpus, demand.GPUs); !all {
				t.lackGPU = append(t.lackGPU, answer.Node)
				continue
			}
		}
		if !t.meets(demand.Methods, gpus) {
			t.lackMethod = append(t.lackMethod, answer.Node)
		}
	}
	return t
}

// meets reports whether each GPU has one of the wanted methods, and notes which they have.
func (t *tally) meets(wanted []api.Method, gpus []gpu.SurveyItem) bool {
	met := true
	for _, item := range gpus {
		usable := item.Missing // it has fewer methods than it had, and will have again
		for _, method := range item.Methods {
			if len(wanted) > 0 && !slices.Contains(wanted, method) {
				continue
			}
			if usable = true; !slices.Contains(t.offered, method) {
				t.offered = append(t.offered, method)
			}
		}
		met = met && usable
	}
	return met
}

func pick(gpus []gpu.SurveyItem, ids []string) (picked []gpu.SurveyItem, all bool) {
	for _, id := range ids {
		i := slices.IndexFunc(gpus, func(item gpu.SurveyItem) bool {
			return string(item.Address) == id || item.HasUUID(id) || slices.Contains(item.Functions, gpu.Address(id))
		})
		if i < 0 {
			return nil, false
		}
		picked = append(picked, gpus[i])
	}
	return picked, true
}

func named(demand contract.Demand) string {
	if len(demand.Rules) == 1 {
		return "rule " + demand.Rules[0]
	}
	return "rules " + text.List(demand.Rules, 20)
}

func either(methods []api.Method) string {
	if len(methods) == 0 {
		return "any method"
	}
	return strings.Join(gpu.Strings(methods), " or ")
}

func fixFor(methods []api.Method) string {
	switch {
	case len(methods) == 0:
		return "See why: gpu-recovery plan NODE --gpu all"
	case slices.Contains(methods, api.MethodReboot):
		return "Let the agents reboot (--allow-reboot; in the chart, agent.allowReboot), or give the rule other methods or action: quarantine."
	}
	return fmt.Sprintf("Give the rule other methods, or see why: gpu-recovery plan NODE --gpu all --method %s", methods[0])
}
