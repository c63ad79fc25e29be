package policy

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const (
	defaultConcurrentPercent = 10
	// leastDefaultUnavailable leaves a small pool room for a recovery beside one quarantined node.
	leastDefaultUnavailable = 2

	defaultStormPercent = 25
	// defaultStormNodes keeps a few real faults from pausing a small pool.
	defaultStormNodes = 5
	defaultStormPer   = 10 * time.Minute
	defaultFailures   = 3
	// leastStormNodes bounds a percentage: one fault never trips the breaker.
	leastStormNodes = 2
)

// PoolOf returns the first pool that selects a node, or the default pool.
//
//workflowcheck:ignore (the selector's parser sorts what it takes from maps)
func (p *Policy) PoolOf(nodeLabels map[string]string) Pool {
	for _, pool := range p.Pools {
		if selector, err := labels.Parse(pool.Selector); err == nil && !selector.Empty() && selector.Matches(labels.Set(nodeLabels)) {
			return pool
		}
	}
	pool, _ := p.Pool(DefaultPool)
	return pool
}

// Pool finds a pool by its name in any letter case. The default pool always exists.
func (p *Policy) Pool(name string) (Pool, bool) {
	name = text.Fold(name)
	if i := slices.IndexFunc(p.Pools, func(pool Pool) bool { return pool.Name == name }); i >= 0 {
		return p.Pools[i], true
	}
	if name == DefaultPool {
		return Pool{Name: DefaultPool}, true
	}
	return Pool{}, false
}

// PoolNames lists the pools in the order in which they select nodes, so the default pool comes last.
func (p *Policy) PoolNames() []string {
	var names []string
	for _, pool := range p.Pools {
		if pool.Name != DefaultPool {
			names = append(names, pool.Name)
		}
	}
	return append(names, DefaultPool)
}

// Limits returns how many nodes of a pool of that size may be in recovery, and how many
// out of service. Both are at least one, and the first is never more than the second.
func (p Pool) Limits(nodes int) (concurrent, unavailable int) {
	concurrent = nodes * defaultConcurrentPercent / 100
	if p.MaxConcurrent != nil {
		concurrent = scale(p.MaxConcurrent, nodes, false)
	}
	unavailable = max(concurrent, leastDefaultUnavailable)
	if p.MaxUnavailable != nil {
		unavailable = scale(p.MaxUnavailable, nodes, false)
	}
	return max(1, min(concurrent, unavailable)), max(1, unavailable)
}

// Thresholds says when the breaker trips in a pool of that size: once faulted nodes
// have had a fault within per, or failures recoveries in a row have failed. Zero is off.
func (b Breaker) Thresholds(nodes int) (faulted int, per time.Duration, failures int) {
	switch {
	case b.Nodes == nil:
		faulted = max(defaultStormNodes, nodes*defaultStormPercent/100+1)
	case b.Nodes.Type == intstr.Int:
		faulted = int(b.Nodes.IntVal)
	case b.Nodes.StrVal != "0%":
		faulted = max(leastStormNodes, scale(b.Nodes, nodes, true))
	}
	failures = defaultFailures
	if b.Failures != nil {
		failures = *b.Failures
	}
	return faulted, b.Per.Or(defaultStormPer), failures
}

func scale(amount *intstr.IntOrString, nodes int, roundUp bool) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(amount, nodes, roundUp) // Parse admits only what scales
	return n
}

func readPools(v value) []Pool {
	seen := firstUse{}
	return each(v.items(), func(v value) Pool { return readPool(v, seen) })
}

func readPool(v value, seen firstUse) (p Pool) {
	given := v.fields(keys{
		"name": func(v value) { p.Name = v.uniqueName(seen) },
		"selector": func(v value) {
			if p.Selector = scalar(v, parseSelector); p.Selector != "" {
				seen.claim(v, fmt.Sprintf("the selector %q", p.Selector))
			}
		},
		"mode":           into(&p.Mode, readMode),
		"maxConcurrent":  intoPointer(&p.MaxConcurrent, countOrPercent(1)),
		"maxUnavailable": intoPointer(&p.MaxUnavailable, countOrPercent(1)),
		"breaker":        into(&p.Breaker, readBreaker),
		"windows":        func(v value) { p.Windows = each(v.items(), readWindow) },
		"handOver":       intoPointer(&p.HandOver, readHandOver),
	}, "name")
	switch selects := slices.Contains(given, "selector"); {
	case p.Name == DefaultPool && selects:
		v.failf("the default pool takes no selector: it holds the nodes that no other pool selects")
	case p.Name != DefaultPool && p.Name != "" && !selects:
		v.failf("selector is required; only the pool named default has none")
	}
	return p
}

func parseSelector(text string) (string, error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return "", fmt.Errorf("%.128q is not a label selector such as pool=training: %w", text, err)
	}
	if selector.Empty() {
		return "", errors.New("the selector is empty; for all other nodes, name the pool default and leave the selector out")
	}
	return selector.String(), nil
}

func readBreaker(v value) (b Breaker) {
	v.fields(keys{
		"nodes":    intoPointer(&b.Nodes, countOrPercent(0)),
		"per":      into(&b.Per, value.duration),
		"failures": intoPointer(&b.Failures, count(0)),
	})
	return b
}
