// Package tenants tells a pod's owners, in an event on the pod, that a drain has removed it or waits for it.
package tenants

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// The reasons of the events.
const (
	ReasonEvicted = "EvictedForGPURecovery"
	ReasonDeleted = "DeletedForGPURecovery"
	ReasonBlocks  = "BlocksGPURecovery"
)

const (
	// removedDelay lets a drain's evictions go before its events. blockedDelay spares a pod that blocks only for a moment.
	removedDelay, blockedDelay = 2 * time.Second, time.Second
	// More than few pods that block for one reason are a crowd, such as replicas that leave one by one. Its first
	// pods are told as any other, and the rest when the drain stalls, or after crowdDelay, or when the step ends.
	few, firstOfCrowd = 8, 2
	crowdDelay        = 2 * time.Minute
)

// Drain is what the events say of a recovery.
type Drain struct {
	Owner contract.Owner
	// Cause is the recovery's reason, if it has one.
	Cause      string
	StallAfter time.Duration
}

func (d Drain) String() string {
	if d.Cause == "" {
		return "the GPU recovery of node " + d.Owner.Node
	}
	return fmt.Sprintf("the GPU recovery of node %s (%s)", d.Owner.Node, d.Cause)
}

func (d Drain) noteOn(pod *corev1.Pod, topic string, e contract.Event, delay time.Duration) *note {
	e.Key = d.Owner.Run + " " + string(pod.UID) + " " + topic
	e.Message += " Workflow: " + d.Owner.WorkflowID
	now := time.Now()
	return &note{
		about: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		event: e, run: d.Owner.Run, at: now, due: now.Add(delay),
	}
}

// Removed tells a pod that it was evicted or deleted. It never blocks.
func (t *Teller) Removed(d Drain, pod *corev1.Pod, deleted bool) {
	e := contract.Event{Reason: ReasonEvicted, Message: fmt.Sprintf("Evicted for %s.", d)}
	if deleted {
		e = contract.Event{Reason: ReasonDeleted, Message: fmt.Sprintf("Deleted, without regard to disruption budgets, for %s.", d), Warning: true}
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.pending = slices.DeleteFunc(t.pending, func(n *note) bool { return n.about.UID == pod.UID && n.crowd != "" && time.Since(n.at) < blockedDelay })
	t.add(d.noteOn(pod, e.Reason, e, removedDelay))
}

// details differ while a reason stays the same: its counts and times, and the pods that a budget holds.
var details = regexp.MustCompile(`(^| )\d[^\s;]*|; holds .*`)

// Blocked tells a pod that the drain waits for it, unless it has been told that reason. It never blocks.
func (t *Teller) Blocked(d Drain, pod *corev1.Pod, reason, hint string) {
	topic := details.ReplaceAllString(reason, "")
	message := fmt.Sprintf("This pod holds up %s: %s.", d, reason)
	if hint != "" {
		message += " " + hint
	}
	n := d.noteOn(pod, topic, contract.Event{Reason: ReasonBlocks, Message: message, Warning: true}, blockedDelay)
	n.crowd, n.crowdDue = d.Owner.Run+" "+topic, n.at.Add(min(d.StallAfter, crowdDelay))
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.add(n)
}

// StepEnded stops putting off a run's events. They still give the rest of the drain time to pass.
func (t *Teller) StepEnded(run string) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.bringForward(run, time.Now().Add(removedDelay))
}

// RunEnded has a run's events written now, since its node no longer waits for anything.
func (t *Teller) RunEnded(run string) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.bringForward(run, time.Now())
}

func (t *Teller) bringForward(run string, due time.Time) {
	for _, n := range t.matching(func(n *note) bool { return n.run == run }) {
		if n.crowd = ""; due.Before(n.due) {
			n.due = due
		}
	}
	t.wake()
}

// thin puts off most of the crowd that the note is in, if it is in one.
func (t *Teller) thin(first *note) {
	key := first.crowd
	crowd := t.matching(func(n *note) bool { return n.crowd == key })
	for i, n := range crowd {
		if n.crowd = ""; len(crowd) > few && i >= firstOfCrowd && n.crowdDue.After(n.due) {
			n.due = n.crowdDue
		}
	}
}
