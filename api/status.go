package api

import "time"

// Phase is where a recovery stands.
type Phase string

// The phases, in order. The last four are final.
const (
	PhaseQueued           Phase = "Queued"
	PhaseInspecting       Phase = "Inspecting"
	PhaseAwaitingApproval Phase = "AwaitingApproval"
	PhaseDraining         Phase = "Draining"
	PhaseAwaitingClaims   Phase = "AwaitingClaims"
	PhaseResetting        Phase = "Resetting"
	PhaseVerifying        Phase = "Verifying"
	PhaseReleasing        Phase = "Releasing"
	PhaseRecovered        Phase = "Recovered"
	PhaseQuarantined      Phase = "Quarantined"
	PhaseFailed           Phase = "Failed"
	PhaseCanceled         Phase = "Canceled"
)

// PhaseUnknown is what a command says of a running recovery that does not answer, when Temporal has no phase for it.
const PhaseUnknown Phase = "Unknown"

// Final reports whether the recovery has ended.
func (p Phase) Final() bool {
	return p == PhaseRecovered || p == PhaseQuarantined || p == PhaseFailed || p == PhaseCanceled || p == PhaseShadowed
}

// Status answers the status query, and is the result of a recovery. A recovery
// that fails carries it in the details of its error.
type Status struct {
	WorkflowID string `json:"workflowId"`
	Node       string `json:"node"`
	// GPUs are as requested until inspection resolves them to PCI addresses.
	GPUs []string `json:"gpus"`
	// Affected is every GPU that the current method reaches.
	Affected []string `json:"affected,omitempty"`
	Method   Method   `json:"method,omitempty"`
	Reason   string   `json:"reason,omitempty"`
	Rule     string   `json:"rule,omitempty"`
	Pool     string   `json:"pool,omitempty"`

	Phase Phase `json:"phase"`
	// Message says what is being done, and at the end how it went.
	Message  string    `json:"message,omitempty"`
	Blockers []Blocker `json:"blockers"`
	PodsLeft int       `json:"podsLeft"`
	Stalled  bool      `json:"stalled,omitempty"`
	Forced   bool      `json:"forced,omitempty"`
	// NoWorker is set by a command that found no worker. The phase and the blockers are then the last known.
	NoWorker bool `json:"noWorker,omitempty"`
	// DrainTimeout is the value in force.
	DrainTimeout string `json:"drainTimeout,omitempty"`

	// Work is counted at the start, and again just before the drain. It stays once the pods have left.
	Work

	// Shadow is set when a rule in shadow mode ran it, so that nothing was changed.
	Shadow *Shadow `json:"shadow,omitempty"`
	// Actions are what people did to it.
	Actions []Action `json:"actions,omitempty"`

	Attempts []Attempt `json:"attempts,omitempty"`
	// KernelLog holds recent lines about the GPUs, after a quarantine.
	KernelLog []string `json:"kernelLog,omitempty"`

	StartedAt  time.Time `json:"startedAt"`
	PhaseSince time.Time `json:"phaseSince"`
	EndedAt    time.Time `json:"endedAt,omitzero"`
	Cost
}

// Blocker is one thing that a recovery waits for. Things that block for the
// same reason share an entry, and Name lists them.
type Blocker struct {
	Kind   BlockerKind `json:"kind"`
	Name   string      `json:"name"`
	Reason string      `json:"reason"`
	Hint   string      `json:"hint"`
}

// BlockerKind says what a blocker's name names.
type BlockerKind string

// The kinds of blocker.
const (
	BlockerPod      BlockerKind = "Pod"
	BlockerBudget   BlockerKind = "PodDisruptionBudget"
	BlockerClaim    BlockerKind = "ResourceClaim"
	BlockerProcess  BlockerKind = "Process"
	BlockerNode     BlockerKind = "Node"
	BlockerAgent    BlockerKind = "Agent"
	BlockerRecovery BlockerKind = "Recovery"
	BlockerPool     BlockerKind = "Pool"
	BlockerApproval BlockerKind = "Approval"
	// BlockerWorkload is a gang that is held back, or a workload that has been given notice.
	BlockerWorkload BlockerKind = "Workload"
	// BlockerMigration is a virtual machine that is moving to another node.
	BlockerMigration BlockerKind = "Migration"
	// BlockerStep is a step that keeps failing, and is being retried.
	BlockerStep BlockerKind = "Step"
	// BlockerWorker comes first while no worker runs. Only the command line adds it.
	BlockerWorker BlockerKind = "Worker"
	// BlockerMore ends a list that was cut; its name is "and N more".
	BlockerMore BlockerKind = "More"
)

// Attempt is one reset and its verification.
type Attempt struct {
	Method  Method  `json:"method"`
	Outcome Outcome `json:"outcome"`
	// Output is the end of what the tool printed, or the cause of a failure.
	Output    string    `json:"output,omitempty"`
	Checks    []Check   `json:"checks,omitempty"`
	StartedAt time.Time `json:"startedAt"`
	EndedAt   time.Time `json:"endedAt,omitzero"`
}

// Outcome is how a reset ended. Only the checks that follow it decide whether the GPU recovered.
type Outcome string

// The outcomes.
const (
	OutcomeDone   Outcome = "Done"
	OutcomeFailed Outcome = "Failed"
	// OutcomeHung is a reset that passed its deadline and may still be running.
	OutcomeHung Outcome = "Hung"
	// OutcomeInterrupted is a reset whose agent died in the middle.
	OutcomeInterrupted Outcome = "Interrupted"
)

// Check is one test of a GPU after its reset.
type Check struct {
	Name   string `json:"name"`
	GPU    string `json:"gpu,omitempty"`
	Passed bool   `json:"passed"`
	Detail string `json:"detail,omitempty"`
}

// Plan is what a recovery would do now.
type Plan struct {
	Node     string   `json:"node"`
	GPUs     []string `json:"gpus"`
	Affected []string `json:"affected"`
	// Methods are tried in this order. The rest of the plan is for the first.
	Methods      []Method  `json:"methods"`
	Scope        Scope     `json:"scope"`
	DrainTimeout string    `json:"drainTimeout"`
	Evict        []string  `json:"evict"`
	Stay         []Staying `json:"stay"`
	// Pause lists the node labels that would be paused.
	Pause []string `json:"pause,omitempty"`
	// Stop lists the DaemonSets whose pod would be stopped for the reset, and brought back.
	Stop     []string  `json:"stop,omitempty"`
	Blockers []Blocker `json:"blockers"`
	Work
	// Warnings name what would be lost for good.
	Warnings []Loss `json:"warnings,omitempty"`
}

// Staying is a pod that a drain leaves alone.
type Staying struct {
	Pod    string `json:"pod"`
	Reason string `json:"reason"`
}
