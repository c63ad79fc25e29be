package api

// Request is the input of a recovery. An unknown key is an error.
type Request struct {
	Node string `json:"node"`
	// GPUs are PCI addresses, UUIDs, or the one word "all". Empty is an error.
	GPUs   []string `json:"gpus"`
	Method Method   `json:"method,omitempty"`
	Reason string   `json:"reason,omitempty"`
	Drain  Drain    `json:"drain,omitzero"`
	// Rule names the policy's rule whose methods and options apply. It implies Unattended.
	Rule string `json:"rule,omitempty"`
	// Unattended waits for the pool's maintenance windows, and counts towards its breaker.
	Unattended bool `json:"unattended,omitempty"`
}

// Method is a way to reset a GPU.
type Method string

// The methods. Auto, the default, tries the vendor's methods in order, mildest first.
const (
	MethodAuto    Method = "auto"
	MethodRebind  Method = "rebind"
	MethodVendor  Method = "vendor"
	MethodFLR     Method = "flr"
	MethodSBR     Method = "sbr"
	MethodSlot    Method = "slot"
	MethodAMC     Method = "amc"
	MethodRescan  Method = "rescan"
	MethodReboot  Method = "reboot"
	MethodReflash Method = "reflash"
)

// Scope says which pods a drain moves.
type Scope string

// The scopes.
const (
	ScopeNode   Scope = "node"
	ScopeDevice Scope = "device"
)

// Drain tunes the drain. What is unset comes from the policy, then from the
// built-in default. Durations are strings such as "90s".
type Drain struct {
	Scope Scope `json:"scope,omitempty"`
	// Timeout covers pods, claims and host processes; "never" removes it.
	Timeout string `json:"timeout,omitempty"`
	// StallAfter is when a slow drain raises events.
	StallAfter string `json:"stallAfter,omitempty"`
	// GracePeriod replaces each pod's own; a negative one keeps the pod's.
	GracePeriod        string `json:"gracePeriod,omitempty"`
	DisableEviction    *bool  `json:"disableEviction,omitempty"`
	DeleteEmptyDirData *bool  `json:"deleteEmptyDirData,omitempty"`
	EvictUnmanaged     *bool  `json:"evictUnmanaged,omitempty"`
	// WaitFor is a label selector of pods that are left to finish by themselves.
	WaitFor string `json:"waitFor,omitempty"`
	// WaitAtMost is how long they are left, before they are evicted too; "never", the default, removes it.
	WaitAtMost string `json:"waitAtMost,omitempty"`
	// MaxNotice caps the notice that a workload may ask for; "0s" gives none.
	MaxNotice string `json:"maxNotice,omitempty"`
	// Cordon also cordons the node while it is tainted.
	Cordon *bool `json:"cordon,omitempty"`
}

// Force is the optional payload of the force signal.
type Force struct {
	// Now also stops the wait for pods and claims. Host processes still block.
	Now bool `json:"now,omitempty"`
	Intent
}

// Release asks to check a node's GPUs, and to lift its quarantine and its fence.
type Release struct {
	Node string `json:"node"`
	// Force lifts them without any check.
	Force bool `json:"force,omitempty"`
	Intent
}

// Released is the result of a Release.
type Released struct {
	Node string `json:"node"`
	// Lifted is false when the node was neither quarantined nor suspect.
	Lifted bool `json:"lifted"`
	// Reason is why it was.
	Reason string `json:"reason,omitempty"`
	// Checked is false when it was forced, or no agent answered. Note says in words what was checked.
	Checked bool    `json:"checked"`
	Note    string  `json:"note,omitempty"`
	Checks  []Check `json:"checks,omitempty"`
}
