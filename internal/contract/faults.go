package contract

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpu-recovery/gpu-recovery/api"
)

// FaultState is all that is remembered of a node's faults.
type FaultState struct {
	Node    string    `json:"node"`
	NodeUID types.UID `json:"nodeUid,omitempty"`
	// Inbox has the faults that have not been matched with rules yet.
	Inbox []Fault `json:"inbox,omitempty"`
	// Records are the latest lines of the kernel log. One that is read again may be dated otherwise.
	Records  []string        `json:"records,omitempty"`
	Standing []StandingFault `json:"signs,omitempty"`
	// Unmatched is the last view's, so that a new reason is told from a fault as old as its condition.
	Unmatched []Trigger `json:"unmatched,omitempty"`
	// Pending calls for a recovery, which starts once none is Open, and not before NotBefore.
	Pending   []Fault        `json:"pending,omitempty"`
	NotBefore time.Time      `json:"notBefore,omitzero"`
	Open      []OpenRecovery `json:"open,omitempty"`
	Covers    []Cover        `json:"covers,omitempty"`
	Runs      []RuleRun      `json:"runs,omitempty"`
	// Retried is set while the latest recovery is a second try of the one before.
	Retried bool `json:"retried,omitempty"`
	// JournalRead is set once the agent was asked for the resets that came before this state.
	JournalRead bool `json:"journalRead,omitempty"`
	// Events have yet to be written.
	Events []FaultEvent `json:"events,omitempty"`
	// Fence is as it was last written. FenceRead is set once the Node was read for one that an earlier workflow left.
	Fence     Fence `json:"fence,omitzero"`
	FenceRead bool  `json:"fenceRead,omitempty"`
	Retry     Retry `json:"retry,omitzero"`
	// UnderQuarantine is the latest fault that came while the node was quarantined. A release that began before it is refused.
	UnderQuarantine Fault `json:"underQuarantine,omitzero"`
	// Dismiss is Look's, until it has been carried out.
	Dismiss bool `json:"dismiss,omitempty"`
	// Cancel stays until the faults that came before it have left the inbox.
	Cancel *FaultCancel `json:"cancel,omitempty"`
	// Shadow is the same state for the rules in shadow mode. Its Open are shadow runs.
	Shadow *FaultState `json:"shadow,omitempty"`
	// Muted is only a shadow's: the rules and GPUs whose run ended in a quarantine or a failure.
	Muted []RuleRun `json:"muted,omitempty"`
	// Unfenced is set while a run replays decisions from before there was a fence.
	Unfenced bool `json:"-"`
	// Legacy is set while a run replays decisions that the first release made.
	Legacy bool `json:"-"`
}

// FaultCancel is an operator's cancel of a node's faults.
type FaultCancel struct {
	// Intent is emptied once it is on record.
	Intent api.Intent `json:"intent,omitzero"`
	// Unread are the faults and sightings that had come, and were not matched with rules yet.
	Unread []Fault `json:"unread,omitempty"`
	// GPUs are those of the faults that it has dropped, apart from a recovery's own. Dropped is set if there was one.
	GPUs    []string `json:"gpus,omitempty"`
	Dropped bool     `json:"dropped,omitempty"`
}

// FaultEvent is an event about a fault, and perhaps a notification about its recovery.
type FaultEvent struct {
	Event
	Notify     NotificationKind `json:"notify,omitempty"`
	WorkflowID string           `json:"workflowId,omitempty"`
}

// Fault is one report that a node's GPU is broken.
type Fault struct {
	Source  FaultSource `json:"source"`
	Trigger Trigger     `json:"trigger"`
	// Record identifies a line of the kernel log.
	Record string `json:"record,omitempty"`
	// GPU is an address or a UUID, or empty when the report names none.
	GPU  string `json:"gpu,omitempty"`
	Text string `json:"text,omitempty"`
	// At is when it happened, or when a standing fault began. It is zero when its source does not say.
	At time.Time `json:"at,omitzero"`
	// Again is when the latest of its repeats happened, once some are merged into it.
	Again time.Time `json:"again,omitzero"`
	// Resolved is set on the report that an alert has ended, and on an order's fault that has cleared since.
	Resolved bool `json:"resolved,omitempty"`
	// Outlasted is set on an alert that has fired for too long to be a late report.
	Outlasted bool `json:"outlasted,omitempty"`
	// Sighting is set on a worker's note about a condition or a device taint, which is no report of it.
	Sighting Sighting `json:"sighting,omitempty"`
}

// Sighting is how a worker came to see a condition or a device taint. Their own times do not say whether they had cleared.
type Sighting string

// The sightings.
const (
	// SeenRising means that it was clear just before.
	SeenRising Sighting = "rising"
	// SeenAtStart means that it was up when the worker began to watch.
	SeenAtStart Sighting = "atStart"
)

// FaultBatch is the payload of SignalFault: one fault, or several.
type FaultBatch struct {
	Fault
	More []Fault `json:"more,omitempty"`
}

// Look is the payload of SignalLook, which may also have none.
type Look struct {
	Sightings []Fault `json:"sightings,omitempty"`
	// Withdrawn is the run of a rule's recovery that ends without a reset, because of the resets in Covers.
	// Covers alone is a verified reset by a recovery that no rule started.
	Withdrawn string  `json:"withdrawn,omitempty"`
	Covers    []Cover `json:"covers,omitempty"`
	// Dismiss gives up the faults that have come so far. An operator's cancel or release sends it.
	Dismiss bool `json:"dismiss,omitempty"`
	// Cancel comes with a cancel's Dismiss. It gives up the inbox too, and goes on record if a fault waited.
	Cancel *api.Intent `json:"cancel,omitempty"`
}

// SameCause is Repeats, whatever reasons a condition gives.
func (f Fault) SameCause(other Fault) bool {
	other.Trigger.Reason = f.Trigger.Reason
	return f.Repeats(other)
}

// Repeats reports whether both are the same trigger on the same GPU.
func (f Fault) Repeats(other Fault) bool { return f.Trigger == other.Trigger && f.GPU == other.GPU }

// FaultSource is who reported a fault.
type FaultSource string

// The agent's four sources report a single event. The other three report a standing fault, which lasts until it clears.
const (
	FromKernel    FaultSource = "kernel"
	FromNVML      FaultSource = "nvml"
	FromBus       FaultSource = "bus"
	FromCheck     FaultSource = "check"
	FromCondition FaultSource = "condition"
	FromTaint     FaultSource = "taint"
	FromAlert     FaultSource = "alert"
)

// StandingFault is a condition, a device taint or an alert that has been handled, and may not have cleared yet.
type StandingFault struct {
	Fault Fault `json:"fault"`
	// Reported is set when its rule only reported it, so that it counts once the rule does more.
	Reported bool `json:"reported,omitempty"`
	Cleared  bool `json:"cleared,omitempty"`
	// Held is set when it came back too soon to be a new fault. It becomes one by staying up.
	Held bool `json:"held,omitempty"`
	// Flapped is set when it came back again while it was held.
	Flapped bool `json:"flapped,omitempty"`
	// Unanswered is set when it cleared before any reset, so that its return cannot be a loop of resets.
	Unanswered bool `json:"unanswered,omitempty"`
	// Unsure is set when it is Cleared only because its source has gone silent.
	Unsure bool `json:"unsure,omitempty"`
	// Restamped is set once its time has changed though it had not cleared.
	Restamped bool `json:"restamped,omitempty"`
	// Redated is set when it became a fault at Moved, by a new reason or rule, which its own time does not show.
	Redated bool `json:"redated,omitempty"`
	// LateUntil is set while an alert passes for a late report. It becomes a fault by being heard after that.
	LateUntil time.Time `json:"lateUntil,omitzero"`
	// Weight is its rule's.
	Weight Weight `json:"weight,omitempty"`
	// Moved is when it last began or cleared. Heard is when it was last reported.
	Moved time.Time `json:"moved"`
	Heard time.Time `json:"heard"`
}

// Cover says which faults a recovery has dealt with: those of its GPUs, up to a time.
type Cover struct {
	Run  string   `json:"run"`
	GPUs []string `json:"gpus,omitempty"`
	// From is when its reset began, and zero when there was none.
	From  time.Time `json:"from,omitzero"`
	Until time.Time `json:"until"`
	// Weight is that of the heaviest rule whose earlier faults it covers.
	Weight Weight `json:"weight"`
	// Alerts have reported its fault already, so their next rise is no late report.
	Alerts []string `json:"alerts,omitempty"`
}

// RuleRun is a recovery that counts towards its rule's limit.
type RuleRun struct {
	Rule    string    `json:"rule"`
	EndedAt time.Time `json:"endedAt"`
	// GPUs are those whose faults it answered. With none it counts for every GPU.
	GPUs []string `json:"gpus,omitempty"`
	// Expires is when it leaves the window that the rule had then.
	Expires time.Time `json:"expires"`
}

// OpenRecovery is one that the pending faults wait for, since it may deal with them.
type OpenRecovery struct {
	Owner Owner `json:"owner"`
	// Order is nil when someone else started it.
	Order *FaultOrder `json:"order,omitempty"`
	// Answers is what is known of its order, when a fault workflow that has since ended gave it.
	Answers *Cover `json:"answers,omitempty"`
	// Withdrawn is set when it ends because another recovery's reset came first.
	Withdrawn bool `json:"withdrawn,omitempty"`
	// Unwanted says why it has lost its cause, and Told that it was sent SignalWithdraw. Dismissed is set when its faults are given up for good.
	Unwanted  string `json:"unwanted,omitempty"`
	Told      bool   `json:"told,omitempty"`
	Dismissed bool   `json:"dismissed,omitempty"`
}

// FaultOrder is what a rule's pending faults call for: a recovery, or past the rule's limit a quarantine.
type FaultOrder struct {
	Rule      FaultRule `json:"rule"`
	GPUs      []string  `json:"gpus"`
	Faults    []Fault   `json:"faults"`
	OverLimit bool      `json:"overLimit,omitempty"`
}

// FaultView is what the cluster, the policy and Temporal say of a node now.
type FaultView struct {
	// NodeUID is empty when there is no such node among those that are managed.
	NodeUID    types.UID   `json:"nodeUid,omitempty"`
	OptedOut   bool        `json:"optedOut,omitempty"`
	Quarantine *Quarantine `json:"quarantine,omitempty"`
	Fence      *Fence      `json:"fence,omitempty"`
	// ResetSent is set while a recovery that has ordered a reset holds the node.
	ResetSent bool `json:"resetSent,omitempty"`
	// Standing are its conditions and device taints that a rule matches.
	Standing []Fault     `json:"standing,omitempty"`
	Rules    []FaultRule `json:"rules,omitempty"`
	// ShadowRules are in shadow mode, and ShadowStanding are their faults. Kept apart, they start nothing in a release that lacks the mode.
	ShadowRules    []FaultRule `json:"shadowRules,omitempty"`
	ShadowStanding []Fault     `json:"shadowStanding,omitempty"`
	// ShadowNames are all the rules in shadow mode for the node, if there are ShadowRules.
	ShadowNames []string `json:"shadowNames,omitempty"`
	// Holder is the recovery that has the node's lock, or had it last.
	Holder Owner `json:"holder,omitzero"`
	// Recoveries are the node's, as ViewInput.Since asks for them.
	Recoveries []OpenRecovery `json:"recoveries,omitempty"`
	// Unknown are the conditions with that status. Unpublished is set when the node has no ResourceSlice.
	Unknown     []string `json:"unknown,omitempty"`
	Unpublished bool     `json:"unpublished,omitempty"`
	// Unmatched are the conditions that a rule would match but for their reason, which is left out.
	Unmatched []Trigger `json:"unmatched,omitempty"`
}

// FaultRule is the part of the policy's rule for a trigger that triage needs.
type FaultRule struct {
	Trigger Trigger       `json:"trigger"`
	Name    string        `json:"name"`
	Weight  Weight        `json:"weight"`
	GPUs    []string      `json:"gpus,omitempty"`
	Runs    int           `json:"runs"`
	Per     time.Duration `json:"per"`
	// Lag is how long after a fault its alert may first fire.
	Lag     time.Duration `json:"lag,omitempty"`
	NoFence bool          `json:"noFence,omitempty"`
}

// Weight is how much a rule does. Of the rules that match one burst of faults, the heaviest goes first.
type Weight int

// The weights, from the lightest.
const (
	WeightReport Weight = iota
	WeightReset
	WeightReboot
	WeightReflash
	WeightRepair
)

// ViewInput is the input of ViewFaults.
type ViewInput struct {
	Node string `json:"node"`
	// Triggers are matched with rules, beside those of the standing faults.
	Triggers []Trigger `json:"triggers,omitempty"`
	// Since, when set, asks for the recoveries that are open, or may have dealt with a fault of that time.
	Since time.Time `json:"since,omitzero"`
	// Inherit asks for the rules and recoveries of the fence's causes too.
	Inherit bool `json:"inherit,omitempty"`
}

// StandDownInput is the input of StandDown.
type StandDownInput struct {
	Owner Owner     `json:"owner"`
	Since time.Time `json:"since"`
	// GPUs are addresses, or all.
	GPUs []string `json:"gpus"`
}

const ruleRecoveryTime = "0102-150405"

// RuleRecoveryID is the workflow ID of a recovery that a rule starts.
func RuleRecoveryID(node, rule string, now time.Time) string {
	return "recover-" + node + "-" + now.UTC().Format(ruleRecoveryTime) + "-" + rule
}

// ShadowID is the workflow ID of a shadow run.
func ShadowID(node, rule string, now time.Time) string {
	return "shadow-" + node + "-" + now.UTC().Format(ruleRecoveryTime) + "-" + rule
}

// RuleOfRecovery returns the rule in a RuleRecoveryID, and nothing for any other ID.
func RuleOfRecovery(node, id string) string {
	rest, ok := strings.CutPrefix(id, "recover-"+node+"-")
	if !ok || len(rest) <= len(ruleRecoveryTime) {
		return ""
	}
	if _, err := time.Parse(ruleRecoveryTime+"-", rest[:len(ruleRecoveryTime)+1]); err != nil {
		return ""
	}
	return rest[len(ruleRecoveryTime)+1:]
}
