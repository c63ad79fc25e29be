package contract

import (
	"slices"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// PoolState is all that a pool remembers.
type PoolState struct {
	Name string `json:"name"`
	// Paused says why; it is empty while the pool runs.
	Paused string   `json:"paused,omitempty"`
	Queue  []Ticket `json:"queue,omitempty"`
	Slots  []Ticket `json:"slots,omitempty"`
	// Faults has each node's latest fault, oldest first.
	Faults         []PoolFault `json:"faults,omitempty"`
	FailuresInARow int         `json:"failuresInARow,omitempty"`
	// LastAction is the latest pause or resume, unless that had no intent.
	LastAction api.Action `json:"lastAction,omitzero"`

	// Rebuilding is set in a new workflow, until it has found what the one before it had.
	Rebuilding bool `json:"rebuilding,omitempty"`
	// Resumed is set by a resume, until that has reached the pauses that the pool is yet to find, or has inherited.
	Resumed bool `json:"resumed,omitempty"`
	// Layout is the policy's at the last survey, and Scope the pool's under the last policy that had it.
	Layout string    `json:"layout,omitempty"`
	Scope  PoolScope `json:"scope,omitzero"`
	// PausedScopes are all that the pool has had during its pause. Lifted are those of other pools that were resumed since.
	PausedScopes []PoolScope `json:"pausedScopes,omitempty"`
	Lifted       []PoolScope `json:"lifted,omitempty"`
	// Inherited are the pauses of other pools that may hold nodes of this one.
	Inherited []PoolPause `json:"inherited,omitempty"`
}

// PoolScope is the nodes that match Selector and none of Except. The zero value is every node.
type PoolScope struct {
	Selector string   `json:"selector,omitempty"`
	Except   []string `json:"except,omitempty"`
}

// Equal reports whether both are written alike.
func (s PoolScope) Equal(other PoolScope) bool {
	return s.Selector == other.Selector && slices.Equal(s.Except, other.Except)
}

// PoolPause is a pool's pause as another pool sees it. It holds the nodes that are in Scopes and not in Lifted.
type PoolPause struct {
	Pool   string      `json:"pool"`
	Reason string      `json:"reason"`
	Scopes []PoolScope `json:"scopes"`
	Lifted []PoolScope `json:"lifted,omitempty"`
	// InForce is set while the other pool has such a node.
	InForce bool `json:"inForce,omitempty"`
}

// Ticket is one recovery's place in a pool.
type Ticket struct {
	WorkflowID string `json:"workflowId"`
	Run        string `json:"run"`
	Node       string `json:"node"`
	// Fault is set when a rule started it; Unattended, also when a rollout did.
	Fault      bool `json:"fault,omitempty"`
	Unattended bool `json:"unattended,omitempty"`
	Windowed   bool `json:"windowed,omitempty"`
	// Retry is set when the node's last recovery failed over the same fault. The breaker has counted that.
	Retry bool `json:"retry,omitempty"`
	// Budgets names the budgets that have stalled its drain.
	Budgets string `json:"budgets,omitempty"`
	// LastWait identifies the reason to wait that it was last sent. Without it, each new run of the pool would signal the whole queue again.
	LastWait string `json:"lastWait,omitempty"`
	// Told is LastWait as the first release kept it.
	Told uint32 `json:"told,omitempty"`
	// Since is when it first joined a pool. A recovery sends it only to keep its place in another.
	Since time.Time `json:"since,omitzero"`
	// Placed is set once its node is known to be this pool's. HeldBy names the other pool whose pause holds it.
	Placed bool   `json:"placed,omitempty"`
	HeldBy string `json:"heldBy,omitempty"`
	// Together is set when the node shares a gang with others.
	Together Together `json:"together,omitzero"`
}

// Together names tickets that get their slots at the same moment.
type Together struct {
	ID string `json:"id"`
	// Size is how many must have joined. A recovery that has waited long enough for the others joins again without it.
	Size int `json:"size,omitempty"`
}

// Is reports whether both are of one run.
func (t Ticket) Is(other Ticket) bool { return t.Run == other.Run }

// PoolLimits is what the policy and the cluster allow a pool now.
type PoolLimits struct {
	Nodes       int      `json:"nodes"`
	Concurrent  int      `json:"concurrent"`
	Unavailable int      `json:"unavailable"`
	Quarantined []string `json:"quarantined,omitempty"`
	// OpensAt is zero while a maintenance window is open.
	OpensAt time.Time `json:"opensAt,omitzero"`

	// The breaker's thresholds; zero is off.
	StormNodes int           `json:"stormNodes,omitempty"`
	StormPer   time.Duration `json:"stormPer,omitempty"`
	Failures   int           `json:"failures,omitempty"`

	// Layout changes whenever the policy may put a node in another pool.
	Layout string `json:"layout,omitempty"`
	// Retired is set once the pool has left the policy.
	Retired bool `json:"retired,omitempty"`
}

// PoolFault is a rule's recovery joining the pool.
type PoolFault struct {
	Node string    `json:"node"`
	At   time.Time `json:"at"`
}

// Ending is how a recovery that held a slot ended.
type Ending string

// The endings. Bad input, a cancel and the like say nothing of the fleet, and are EndingOther.
const (
	EndingRecovered Ending = "recovered"
	EndingFailed    Ending = "failed"
	EndingOther     Ending = "other"
)

// Departure says that a recovery has closed, and its node is free.
type Departure struct {
	Run    string `json:"run"`
	Ending Ending `json:"ending,omitempty"`
}

// PoolAnswer is what a pool tells a recovery: go ahead, why it must wait, or why it is refused.
type PoolAnswer struct {
	Pool    string       `json:"pool"`
	Granted bool         `json:"granted,omitempty"`
	Blocker *api.Blocker `json:"blocker,omitempty"`
	Refusal string       `json:"refusal,omitempty"`
	// Join names the pool to ask now, which may be the same. Since goes on the ticket.
	Join  string    `json:"join,omitempty"`
	Since time.Time `json:"since,omitzero"`
}

// AddressedAnswer is an answer with its recipient.
type AddressedAnswer struct {
	To     Ticket     `json:"to"`
	Answer PoolAnswer `json:"answer"`
	// Pause is the operator's pause that holds the recovery, for its record.
	Pause api.Action `json:"pause,omitzero"`
}

// JoinInput is the input of JoinPool.
type JoinInput struct {
	Pool   string `json:"pool"`
	Ticket Ticket `json:"ticket"`
}

// PoolWatch is the input of AwaitPoolChange.
type PoolWatch struct {
	Pool  string     `json:"pool"`
	Known PoolLimits `json:"known"`
	// Inherited are the pauses that the pool knows of.
	Inherited []PoolPause `json:"inherited,omitempty"`
}

// SurveyInput is the input of SurveyPool.
type SurveyInput struct {
	Pool string `json:"pool"`
	// Rebuild asks for Before and Open too.
	Rebuild bool `json:"rebuild,omitempty"`
	// Resumed frees the pool's nodes from the pauses of other pools.
	Resumed bool `json:"resumed,omitempty"`
	// PausesOnly spares the search for slots, which costs a request for each node, as long as the policy still has this Layout.
	PausesOnly bool   `json:"pausesOnly,omitempty"`
	Layout     string `json:"layout,omitempty"`
}

// PoolSurvey is what is true of a pool's nodes.
type PoolSurvey struct {
	Layout string `json:"layout"`
	// Scope is nil for a pool that has left the policy.
	Scope     *PoolScope  `json:"scope,omitempty"`
	Slots     []Ticket    `json:"slots,omitempty"`
	Inherited []PoolPause `json:"inherited,omitempty"`
	// Before is what the pool's last workflow had. Open are the other recoveries that may be waiting for it.
	Before PoolState `json:"before,omitzero"`
	Open   []Ticket  `json:"open,omitempty"`
}

// PlaceInput is the input of PlaceNodes.
type PlaceInput struct {
	Pool      string      `json:"pool"`
	Nodes     []string    `json:"nodes"`
	Inherited []PoolPause `json:"inherited,omitempty"`
}

// Placement names another pool for some nodes: the one that they are in now, or the one whose pause holds them.
type Placement struct {
	Moved  map[string]string `json:"moved,omitempty"`
	HeldBy map[string]string `json:"heldBy,omitempty"`
}
