package activities

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/shadow"
	"github.com/gpu-recovery/gpu-recovery/internal/notify"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const (
	// announceTimeout bounds how long an event that cannot be written delays a step. The write goes on for eventTimeout.
	announceTimeout, eventTimeout = 3 * time.Second, 45 * time.Second
	// notifyTimeout outlasts the heartbeat's, so a step that cannot reach Temporal for that long is run again.
	notifyTimeout = time.Minute
)

// Announce starts the notifications, and then records the event, which may be slow.
func (c *Cluster) Announce(ctx context.Context, a contract.Announcement) error {
	if err := c.startNotifications(ctx, a); err != nil {
		return err
	}
	return classifyError(c.recordEvent(ctx, a))
}

func (c *Cluster) recordEvent(ctx context.Context, a contract.Announcement) error {
	activity.GetLogger(ctx).Info(a.Event.Message, "event", a.Event.Reason, "node", a.Owner.Node)
	if a.Owner.Node == "" {
		return nil
	}
	return c.Kube.Record(ctx, kube.NodeRef(a.Owner.Node, a.Owner.NodeUID), a.Event)
}

// startNotifications starts a workflow for each, so that a slow target holds nothing up.
func (c *Cluster) startNotifications(ctx context.Context, a contract.Announcement) error {
	var errs []error
	p := c.Policy.Current()
	if node := c.Kube.Node(a.Owner.Node); node != nil {
		a.Pool = p.PoolOf(node.Labels).Name
	}
	work := sync.OnceValue(func() api.Work { return c.workToTell(ctx, a) })
	for _, target := range p.Notifications {
		if !wants(target, a) {
			continue
		}
		_, err := c.Temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
			ID: "gpu-recovery-notify-" + text.Hash(a.Event.Key, string(a.Notify), target.URL, target.URLFile), TaskQueue: api.TaskQueue,
			WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE, StaticSummary: "Notify: " + string(a.Notify),
		}, contract.NotificationWorkflow, contract.Delivery{
			Target: targetOf(target),
			Event:  contract.Notification{Kind: a.Notify, Node: a.Owner.Node, Pool: a.Pool, WorkflowID: a.Owner.WorkflowID, Message: a.Event.Message, Shadow: a.Shadow, Work: work()},
		})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// wants also tells of a shadow run whoever would have heard of its recovery.
func wants(target policy.Notification, a contract.Announcement) bool {
	return a.Notify != "" && target.Wants(a.Notify) || a.Shadow != nil && slices.ContainsFunc(shadow.Kinds(*a.Shadow), target.Wants)
}

// tryAnnounce only logs an error, since a lost event must not fail the step. The step
// then counts as done, so a worker that is stopping must still start the notifications.
func (c *Cluster) tryAnnounce(ctx context.Context, a contract.Announcement) {
	ctx = context.WithoutCancel(ctx)
	c.tryNotify(ctx, a)
	written := make(chan struct{})
	go func() {
		defer close(written)
		ctx, cancel := context.WithTimeout(ctx, eventTimeout)
		defer cancel()
		if err := c.recordEvent(ctx, a); err != nil {
			activity.GetLogger(ctx).Warn("An event was lost", "event", a.Event.Reason, "node", a.Owner.Node, "error", err)
		}
	}()
	select {
	case <-written:
	case <-time.After(announceTimeout):
	}
}

func (c *Cluster) tryNotify(ctx context.Context, a contract.Announcement) {
	var failure error
	if wait.PollUntilContextTimeout(ctx, time.Second, notifyTimeout, true, func(ctx context.Context) (bool, error) {
		failure = c.startNotifications(ctx, a)
		return failure == nil, nil
	}) != nil {
		activity.GetLogger(ctx).Warn("A notification did not start", "kind", a.Notify, "node", a.Owner.Node, "error", failure)
	}
}

// announceAsync writes the event in the background, since the reset must follow the last checks closely.
func (c *Cluster) announceAsync(ctx context.Context, owner contract.Owner, key, reason, message string) {
	go c.tryAnnounce(ctx, contract.Announcement{Owner: owner, Event: contract.Event{Key: owner.Run + " " + key, Reason: reason, Message: message}})
}

// Notify sends one notification.
func (c *Cluster) Notify(ctx context.Context, d contract.Delivery) error {
	for _, target := range c.Policy.Current().Notifications {
		if targetOf(target) == d.Target {
			return classifyDelivery(notify.Send(ctx, target, d.Event))
		}
	}
	return nonRetryable(api.ErrorRefused, "the policy no longer has this notification's target")
}

// classifyDelivery has Temporal retry as the target asks.
func classifyDelivery(err error) error {
	switch refusal, refused := errors.AsType[*notify.RefusalError](err); {
	case refused && refusal.Final():
		return nonRetryable(api.ErrorRefused, "%v", err)
	case refused && refusal.RetryAfter > 0:
		return temporal.NewApplicationErrorWithOptions(err.Error(), "RetryAfter", temporal.ApplicationErrorOptions{NextRetryDelay: refusal.RetryAfter})
	}
	return err
}

func targetOf(n policy.Notification) string { return text.Hash(n.URL, n.URLFile) }
