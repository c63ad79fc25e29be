package policy

import (
	"cmp"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// IsShadow reports whether a rule only tells what it would do in a pool. Their own modes
// replace the default one, and where the two disagree, shadow wins. An unknown name has no mode.
func (p *Policy) IsShadow(pool, rule string) bool {
	inPool, _ := p.Pool(pool)
	byRule, _ := p.Rule(rule)
	return inPool.Mode == contract.ModeShadow || cmp.Or(byRule.Mode, inPool.Mode, p.Defaults.Mode) == contract.ModeShadow
}

func readMode(v value) contract.Mode { return oneOf(contract.ModeActive, contract.ModeShadow)(v) }
