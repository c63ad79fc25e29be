// Package policy reads the policy file and answers what it says.
package policy

import (
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// DefaultPool holds the nodes that no pool selects.
const DefaultPool = "default"

// Policy is one validated policy file. The zero value is the policy without a file.
// Its parts travel in workflow histories, so they survive a JSON round trip.
type Policy struct {
	Defaults      contract.Defaults `json:"defaults,omitzero"`
	Pools         []Pool            `json:"pools,omitempty"`
	Rules         []contract.Rule   `json:"rules,omitempty"`
	Approval      contract.Approval `json:"approval,omitzero"`
	Xids          []XidOverride     `json:"xids,omitempty"`
	Notifications []Notification    `json:"notifications,omitempty"`
}

// Pool limits how many of its nodes are out of service. A node is in the first pool that selects it.
type Pool struct {
	Name string `json:"name"`
	// Selector is empty for the pool named default, and only for it.
	Selector string `json:"selector,omitempty"`
	// Mode replaces the default one. Where a rule has one too, shadow wins.
	Mode contract.Mode `json:"mode,omitempty"`
	// MaxConcurrent is 10% when unset, and never less than one.
	MaxConcurrent *intstr.IntOrString `json:"maxConcurrent,omitempty"`
	// MaxUnavailable counts recovering and quarantined nodes. When unset, it is MaxConcurrent and at least 2.
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	Breaker        Breaker             `json:"breaker,omitzero"`
	// Windows hold back recoveries that rules and rollouts start. None means always.
	Windows []Window `json:"windows,omitempty"`
	// HandOver replaces the default one.
	HandOver *contract.HandOver `json:"handOver,omitempty"`
}

// Breaker pauses a pool in a storm.
type Breaker struct {
	// Nodes is how many of the pool's nodes must fault within Per. Zero turns that off.
	Nodes *intstr.IntOrString `json:"nodes,omitempty"`
	Per   contract.Duration   `json:"per,omitzero"`
	// Failures is how many recoveries in a row must fail. Zero turns that off.
	Failures *int `json:"failures,omitempty"`
}

// Window is a weekly maintenance window. One that ends before it starts runs past midnight.
type Window struct {
	// Days are those on which it starts. None means every day.
	Days     []string `json:"days,omitempty"`
	Start    string   `json:"start"`
	End      string   `json:"end"`
	TimeZone string   `json:"timeZone"`
}

// XidOverride changes what the built-in table says of one Xid.
type XidOverride struct {
	Xid    int    `json:"xid"`
	Action string `json:"action"`
}

// Notification is one place that hears of events.
type Notification struct {
	URL string `json:"url,omitempty"`
	// URLFile holds the URL, so that its token can stay in a Secret.
	URLFile string `json:"urlFile,omitempty"`
	// Format, when empty, is slack for Slack's incoming webhooks and json for all others.
	Format Format `json:"format,omitempty"`
	// Events is every kind when empty.
	Events []string `json:"events,omitempty"`
}

// Parse reads a policy in YAML or JSON and returns it in canonical form.
// The error for a bad file is Problems, and holds all that is wrong with it, up to a thousand.
func Parse(data []byte) (*Policy, error) {
	p := &Policy{}
	err := readDocument(data, func(v value) {
		v.fields(keys{
			"$schema":       ignore,
			"defaults":      into(&p.Defaults, readDefaults),
			"pools":         into(&p.Pools, readPools),
			"rules":         into(&p.Rules, readRules),
			"approval":      into(&p.Approval, readApproval),
			"xids":          into(&p.Xids, readXidOverrides),
			"notifications": into(&p.Notifications, readNotifications),
		})
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}
