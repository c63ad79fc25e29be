package policy

import (
	"fmt"
	"slices"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const maxMessageBytes = 2048

// Rule finds a rule by its name in any letter case.
func (p *Policy) Rule(name string) (contract.Rule, bool) {
	return p.firstRule(func(r contract.Rule) bool { return r.Name == text.Fold(name) })
}

func (p *Policy) firstRule(matches func(contract.Rule) bool) (contract.Rule, bool) {
	if i := slices.IndexFunc(p.Rules, matches); i >= 0 {
		return p.Rules[i], true
	}
	return contract.Rule{}, false
}

func readRules(v value) []contract.Rule {
	seen := firstUse{}
	return each(v.items(), func(v value) contract.Rule { return readRule(v, seen) })
}

func readRule(v value, seen firstUse) (r contract.Rule) {
	given := v.fields(keys{
		"name":          func(v value) { r.Name = v.uniqueName(seen) },
		"when":          func(v value) { r.When = readWhen(v, seen) },
		"mode":          into(&r.Mode, readMode),
		"gpus":          into(&r.GPUs, readGPUs),
		"methods":       into(&r.Methods, readLadder),
		"drain":         into(&r.Drain, readDrain),
		"limit":         into(&r.Limit, readLimit),
		"action":        into(&r.Action, oneOf(contract.ActionRecover, contract.ActionReport, contract.ActionQuarantine)),
		"approve":       into(&r.Approve, value.boolean),
		"ignoreWindows": into(&r.IgnoreWindows, value.boolean),
		"fence":         intoPointer(&r.Fence, value.boolean),
		"message":       func(v value) { r.Message = scalar(v, parseMessage) },
	}, "name", "when")
	if r.When.NodeCondition != "" && !slices.Contains(given, "gpus") {
		v.failf("gpus is required, because a node condition names no GPU; give their addresses, or [all]")
	}
	return r
}

func readGPUs(v value) []string {
	before := len(*v.problems)
	named := each(v.words(), func(v value) []string {
		return scalar(v, func(raw string) ([]string, error) { return gpu.ParseIDs([]string{raw}) })
	})
	if len(*v.problems) > before {
		return nil
	}
	ids, err := gpu.ParseIDs(slices.Concat(named...))
	v.check(err)
	return ids
}

// readLadder returns nil for the vendor's ladder.
func readLadder(v value) []api.Method {
	methods := readMethods(v)
	for _, alone := range []api.Method{api.MethodAuto, api.MethodReflash} {
		if len(methods) > 1 && slices.Contains(methods, alone) {
			v.failf("%s cannot be mixed with other methods", alone)
		}
	}
	if slices.Contains(methods, api.MethodAuto) {
		return nil
	}
	return methods
}

func readMethods(v value) []api.Method {
	seen := firstUse{}
	return each(v.words(), func(v value) api.Method {
		method := scalar(v, func(raw string) (api.Method, error) { return gpu.ParseMethod(api.Method(raw)) })
		if method != "" {
			seen.claim(v, "the method "+string(method))
		}
		return method
	})
}

func readLimit(v value) (l contract.Limit) {
	v.fields(keys{"runs": into(&l.Runs, count(1)), "per": into(&l.Per, value.duration)})
	return l
}

func parseMessage(raw string) (string, error) {
	line := text.Line(raw, MaxBytes)
	if len(line) > maxMessageBytes {
		return "", fmt.Errorf("the message is %d bytes; the limit is %d", len(line), maxMessageBytes)
	}
	return line, nil
}

func readApproval(v value) (a contract.Approval) {
	v.fields(keys{
		"methods": func(v value) {
			if a.Methods = readMethods(v); slices.Contains(a.Methods, api.MethodAuto) {
				v.failf("auto is a ladder; name the methods on it that need approval")
			}
		},
		"expiry": into(&a.Expiry, value.duration),
	})
	return a
}
