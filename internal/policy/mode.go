package policy

import (
	"cmp"
	"slices"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// IsShadow reports whether a rule only tells what it would do in a pool. Their own modes
// replace the default one, and where the two disagree, shadow wins. An unknown name has no mode.
func (p *Policy) IsShadow(pool, rule string) bool {
	inPool, _ := p.Pool(pool)
	byRule, _ := p.Rule(rule)
	return inPool.Mode == contract.ModeShadow || cmp.Or(byRule.Mode, inPool.Mode, p.Defaults.Mode) == contract.ModeShadow
}

// Acting is the policy without the rules that are in shadow mode in a pool.
func (p *Policy) Acting(pool string) *Policy {
	acting := *p
	acting.Rules = slices.DeleteFunc(slices.Clone(p.Rules), func(r contract.Rule) bool { return p.IsShadow(pool, r.Name) })
	return &acting
}

// ShadowNames lists the rules that are in shadow mode in a pool.
func (p *Policy) ShadowNames(pool string) (names []string) {
	for _, rule := range p.Rules {
		if p.IsShadow(pool, rule.Name) {
			names = append(names, rule.Name)
		}
	}
	return names
}

func readMode(v value) contract.Mode { return oneOf(contract.ModeActive, contract.ModeShadow)(v) }
