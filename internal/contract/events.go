package contract

import "github.com/gpu-recovery/gpu-recovery/api"

// Event is a Kubernetes event.
type Event struct {
	// Key makes it unique: an activity that runs twice leaves one event.
	Key string `json:"key"`
	// Serial, where a run has several events of one reason, makes lists show them in order.
	Serial  int64  `json:"serial,omitempty"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Warning bool   `json:"warning,omitempty"`
}

// NotificationKind is what happened, spelled as the policy spells it.
type NotificationKind string

// The kinds.
const (
	NotifyStalled          NotificationKind = "stalled"
	NotifyAwaitingApproval NotificationKind = "awaitingApproval"
	NotifyQuarantined      NotificationKind = "quarantined"
	NotifyRecovered        NotificationKind = "recovered"
	NotifyBreakerTripped   NotificationKind = "breakerTripped"
	NotifyFailed           NotificationKind = "failed"
	NotifyRepeatOffender   NotificationKind = "repeat-offender"
	NotifyHandedOver       NotificationKind = "handed-over"
	NotifyShadow           NotificationKind = "shadow"
)

// NotificationKinds lists every kind.
func NotificationKinds() []NotificationKind {
	return []NotificationKind{
		NotifyStalled, NotifyAwaitingApproval, NotifyQuarantined, NotifyRecovered, NotifyBreakerTripped, NotifyFailed, NotifyRepeatOffender, NotifyHandedOver,
		NotifyShadow,
	}
}

// Notification is the content of a message to Slack or a webhook.
type Notification struct {
	Kind NotificationKind `json:"kind"`
	// Node is empty when the event concerns a whole pool.
	Node       string `json:"node,omitempty"`
	Pool       string `json:"pool,omitempty"`
	WorkflowID string `json:"workflowId,omitempty"`
	Message    string `json:"message,omitempty"`
	// Shadow goes with the kind of that name.
	Shadow *api.Shadow `json:"shadow,omitempty"`
	api.Work
}

// Announcement is an event on a node, and perhaps a notification of it. One about a pool has no node.
type Announcement struct {
	Owner  Owner            `json:"owner"`
	Pool   string           `json:"pool,omitempty"`
	Event  Event            `json:"event"`
	Notify NotificationKind `json:"notify,omitempty"`
	// Work is nil when whoever announces does not know it.
	Work   *api.Work   `json:"work,omitempty"`
	Shadow *api.Shadow `json:"shadow,omitempty"`
}

// Delivery is one notification to one target. The target is a hash, so that its URL stays out of Temporal.
type Delivery struct {
	Target string       `json:"target"`
	Event  Notification `json:"event"`
}
