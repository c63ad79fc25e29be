package api

// PoolReason is a pool's state: the first of the reasons below that applies.
type PoolReason string

// The reasons.
const (
	PoolPaused PoolReason = "Paused"
	// PoolPDBBlocked means that every slot is taken, each by a drain that a budget has stalled.
	PoolPDBBlocked PoolReason = "PDBBlocked"
	// PoolRolloutInProgress means that a recovery is running or queued.
	PoolRolloutInProgress PoolReason = "RolloutInProgress"
	PoolIdle              PoolReason = "Idle"
)

// PoolStatus says what is going on in a pool. Its lists are of node names.
type PoolStatus struct {
	Name    string     `json:"name"`
	Reason  PoolReason `json:"reason"`
	Message string     `json:"message"`
	// Retired is set for a pool that has left the policy, and still has a pause or recoveries.
	Retired bool `json:"retired,omitempty"`
	// LastAction is the latest pause or resume, if that said who sent it or why.
	LastAction Action `json:"lastAction,omitzero"`

	Nodes          int      `json:"nodes"`
	MaxConcurrent  int      `json:"maxConcurrent"`
	MaxUnavailable int      `json:"maxUnavailable"`
	Recovering     []string `json:"recovering"`
	Queued         []string `json:"queued"`
	Quarantined    []string `json:"quarantined"`
}
