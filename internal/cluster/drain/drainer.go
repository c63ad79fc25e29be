package drain

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

const (
	// cacheLag is how long the cache may disagree with the API server before that is asked again.
	cacheLag = time.Second
	// reportEvery keeps the building of reports from slowing a drain whose pods all go at once.
	reportEvery = 100 * time.Millisecond
	// With many pods, informer events are batched: each event has every pod classified again.
	// A batch grows with the pods, so that this takes the same share of a core, and the last pods wait least.
	manyPods, batchPerPod = 20, 250 * time.Microsecond
)

// Cluster is what a drain needs of Kubernetes, for one node.
type Cluster interface {
	// Cached reads the informers. Changed fires when it may return something new.
	Cached() Snapshot
	Changed() <-chan struct{}
	// LiveNode and Live ask the API server. A missing node is nil, not an error.
	LiveNode(ctx context.Context) (*corev1.Node, error)
	Live(ctx context.Context) (Snapshot, error)
	// AwaitSlot waits until one more eviction or delete may be in flight.
	AwaitSlot(ctx context.Context) (release func(), err error)
	// Evict and Delete make one request, pinned to the pod's UID. A grace of zero is the pod's own.
	Evict(ctx context.Context, pod *corev1.Pod, graceSeconds int64) error
	Delete(ctx context.Context, pod *corev1.Pod, graceSeconds int64) error
	// DryRun asks whether the pod's eviction, or else its delete, would be accepted.
	DryRun(ctx context.Context, pod *corev1.Pod, deletes bool) error
	// MarkDisrupted gives the pod the condition DisruptionTarget, as an eviction would.
	MarkDisrupted(ctx context.Context, pod *corev1.Pod, now time.Time) error
	// GiveNotice writes the time and NoticeLabel on the pod, unless it has changed since it was read.
	GiveNotice(ctx context.Context, pod *corev1.Pod, owner contract.Owner, at time.Time) error
	// AddFinalizer puts marks.FinalizerStopped on the pod.
	AddFinalizer(ctx context.Context, pod *corev1.Pod) error
	// MakePlaceholder sets marks.ConditionPlaceholder and the phase Pending on the pod.
	MakePlaceholder(ctx context.Context, pod *corev1.Pod, now time.Time) error
	// PauseAgain pauses the labels that the owner had paused, and that have been set back.
	PauseAgain(ctx context.Context, owner contract.Owner) error
}

// Goal is when Run returns. Whatever the goal, pods that arrive late are evicted.
type Goal int

// The goals; each includes those before it.
const (
	// Evicted means that every pod that may be evicted is on its way out.
	Evicted Goal = iota
	// Terminated means that every pod that has to leave is gone.
	Terminated
	// Released means that no claim reserves an affected GPU.
	Released
	// Confirmed means that the API server itself, not the cache, says so.
	Confirmed
	// Forever keeps the node drained until the context ends.
	Forever
)

// Drainer runs one job.
type Drainer struct {
	Job     contract.DrainJob
	Cluster Cluster
	Clock   clock.Clock
	// Report is called with what is in the way, whenever that may have changed. It must not block.
	Report func(contract.Report)
	// StillWanted asks whether the recovery still waits for this drain.
	StillWanted func(context.Context) error
	// OnRemoved is called, from any goroutine, once a pod's eviction or delete is accepted. It may be nil.
	OnRemoved func(pod *corev1.Pod, deleted bool)
	// OnBlocked is called at each report for each pod that blocks. It must not block, and may be nil.
	OnBlocked func(pod *corev1.Pod, reason, hint string)
	// OnBadNotice is called once for a pod whose notice cannot be read. It must not block, and may be nil.
	OnBadNotice func(pod *corev1.Pod, problem string)
	// Left is what later goals still wait for, once Run has met this one.
	Left contract.Report

	pacer        *pacer
	replacements replacements
	order        *order
	misread      map[types.UID]bool
	// shared is the proof of the latest evictions, unless one has failed since.
	shared  *proof
	answers chan answer
	// turns holds, for each set of budgets, a channel that closes when its next eviction may be sent.
	turns map[string]chan struct{}
	// taintMissingSince is when the cache began to show the node without the taint.
	taintMissingSince time.Time
	reportedAt        time.Time
	// batchUntil is the soonest time of the next step.
	batchUntil time.Time
}

// Run drains until the goal is met. A refused eviction is retried. The only errors are a missing
// permission, contract.ErrNodeGone, contract.ErrTaintLost, a failed live read or proof, and the context's.
func (d *Drainer) Run(ctx context.Context, goal Goal) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	d.begin()
	for {
		met, wakeAt, err := d.step(ctx, goal)
		if met {
			d.awaitLastAnswers()
		}
		if met || err != nil {
			return err
		}
		if err := d.sleep(ctx, wakeAt); err != nil {
			return err
		}
	}
}

func (d *Drainer) begin() {
	d.pacer, d.answers, d.turns = newPacer(d.Job), make(chan answer), map[string]chan struct{}{}
	d.replacements, d.order, d.misread = newReplacements(d.Job, d.Clock.Now()), newOrder(d.Job), map[types.UID]bool{}
}

func (d *Drainer) step(ctx context.Context, goal Goal) (met bool, wakeAt time.Time, err error) {
	now, snapshot := d.Clock.Now(), d.Cluster.Cached()
	// Nothing is evicted without the taint, which also stops a drain whose recovery has ended.
	if checkNode(d.Job, snapshot.Node) != nil {
		err := d.confirmTaintMissing(ctx, now)
		return false, d.taintMissingSince.Add(cacheLag), err
	}
	d.taintMissingSince = time.Time{}
	if len(d.Job.Restart) == 0 && len(marks.Run(d.Job.Owner).Unpaused(snapshot.Node)) > 0 {
		return false, now.Add(cacheLag), d.Cluster.PauseAgain(ctx, d.Job.Owner)
	}

	assessment := d.assess(snapshot, now)
	if left := assessment.podsLeft(); left > manyPods {
		d.batchUntil = now.Add(time.Duration(left) * batchPerPod)
	}
	if d.meets(assessment, goal) {
		if goal < Confirmed {
			if d.Job.Force != contract.ForceNow {
				d.Left = assessment.report(d.pacer)
			}
			return true, now, nil
		}
		if snapshot, err = d.Cluster.Live(ctx); err != nil {
			return false, now, fmt.Errorf("reading the node's pods and claims: %w", err)
		}
		if err := marks.Run(d.Job.Owner).Check(snapshot.Node); err != nil {
			return false, now, err
		}
		if assessment = d.assess(snapshot, now); d.meets(assessment, goal) {
			return true, now, nil
		}
	}
	if err := d.act(ctx, assessment, now); err != nil {
		return false, now, err
	}
	if len(assessment.toTry)+len(assessment.toTell) > 0 {
		return false, now, nil
	}
	if due := d.reportedAt.Add(reportEvery); now.Before(due) {
		return false, due, nil
	}
	d.reportedAt = now
	d.Report(assessment.report(d.pacer))
	d.tellBlocked(assessment)
	if assessment.settling {
		return false, now.Add(reportEvery), nil
	}
	return false, sooner(d.pacer.wakeAt(now), assessment.wakeAt), nil
}

// act makes the changes to pods that are due, as one batch under one proof.
func (d *Drainer) act(ctx context.Context, assessment Assessment, now time.Time) error {
	wanted := d.proofFor(now)
	for _, pod := range assessment.toKeep {
		if err := wanted.check(ctx); err != nil {
			return err
		}
		if err := d.Cluster.MakePlaceholder(ctx, pod, now); err != nil {
			return fmt.Errorf("keeping the stopped pod %s in place: %w", nameOf(pod), err)
		}
	}
	if !assessment.heldBack {
		for _, c := range d.pacer.next(assessment.candidates, now) {
			d.replacements.noteEviction(c.pod, assessment.candidates, d.Job.Owner, now)
			d.send(ctx, c, wanted)
		}
	}
	d.tellMisread(assessment)
	return d.prepare(ctx, assessment, wanted)
}

func (d *Drainer) assess(snapshot Snapshot, now time.Time) Assessment {
	a := Assess(d.Job, snapshot, now)
	d.replacements.holdBack(&a, d.Job.Owner, now)
	d.order.arrange(&a, snapshot, now)
	return a
}

// confirmTaintMissing asks the API server whether the taint or the node is really gone, or the cache only lags.
func (d *Drainer) confirmTaintMissing(ctx context.Context, now time.Time) error {
	if d.taintMissingSince.IsZero() {
		d.taintMissingSince = now
	}
	if now.Before(d.taintMissingSince.Add(cacheLag)) {
		return nil
	}
	d.taintMissingSince = now
	return d.checkLiveNode(ctx)
}

func (d *Drainer) meets(a Assessment, goal Goal) bool {
	switch {
	case goal == Forever:
		return false
	case d.Job.Force == contract.ForceNow:
		return d.pacer.triedAll(a.candidates)
	}
	return len(a.candidates)+len(a.waiting) == 0 && (goal < Terminated || len(a.pods)+len(a.budgets) == 0) && (goal < Released || len(a.claims) == 0)
}

// sleep takes answers until the time, or until the cluster has changed and the batch is over.
func (d *Drainer) sleep(ctx context.Context, until time.Time) error {
	timer := d.Clock.NewTimer(until.Sub(d.Clock.Now()))
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-timer.C():
			return nil
		case <-d.Cluster.Changed():
		case a := <-d.answers:
			d.answered(a)
			if a.call.cause == causeRBAC || errors.Is(a.err, contract.ErrTaintLost) || errors.Is(a.err, contract.ErrNodeGone) {
				return a.err
			}
		}
		rest := d.batchUntil.Sub(d.Clock.Now())
		if rest <= 0 {
			return nil
		}
		timer.Reset(rest)
	}
}
