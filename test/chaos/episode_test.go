package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/promises"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// episodeFormat begins the name of each of an episode's objects and workflows.
const episodeFormat = "e%d-"

// episode is a plan being played on a node.
type episode struct {
	*fleet
	plan
	node *node
	name string

	// closed is closed with the first recovery, the one that orders go to.
	closed                                                 chan struct{}
	agentDied, nodeDeleted, forced, duplicated, confirming atomic.Bool
	names                                                  atomic.Int32
	busy                                                   sync.WaitGroup
	// unapproved holds back the approvals.
	unapproved sync.Mutex
	// attend takes the obstacle away in its time.
	attend func()

	mu         sync.Mutex
	recoveries []*promises.Recovery
}

func (f *fleet) newEpisode(n *node, p plan) *episode {
	p.request.Node, p.strikes = n.name, slices.Clone(p.strikes)
	return &episode{fleet: f, plan: p, node: n, name: fmt.Sprint("e", p.number), closed: make(chan struct{})}
}

func (e *episode) newName(what string) string {
	return fmt.Sprintf(episodeFormat+"%s-%d", e.number, what, e.names.Add(1))
}

// play reports whether the node is fit for another episode.
func (e *episode) play() bool {
	e.note(func(*promises.Record) { e.shapes[e.number] = cmp.Or(e.shape.name, "plain") })
	clearAway := e.placeWork()
	e.attend = e.placeObstacle()
	stopHost := e.keepHost()
	e.playing.Store(e.node.name, e)
	if e.shape.play != nil {
		e.shape.play(e)
	} else {
		e.track(e.start())
	}
	e.busy.Wait()
	// The host is not repaired while a guard that nobody follows may still check it.
	fit := e.within(timeout, e.isFree)
	stopHost()
	clearAway()
	fit = fit && e.tidy()
	e.playing.Delete(e.node.name)

	for _, r := range e.recoveries {
		r.NodeDeleted = e.nodeDeleted.Load()
		e.addSweeps(r)
		e.note(func(record *promises.Record) { record.Recoveries = append(record.Recoveries, *r) })
	}
	return fit
}

// track follows a recovery to its end. The strikes go by the steps of the episode's first.
func (e *episode) track(r *promises.Recovery) {
	if r != e.first() {
		e.follow(r, func(string) {})
		return
	}
	e.busy.Go(e.attend)
	e.follow(r, func(step string) {
		e.confirming.Store(step == promises.StepConfirm)
		e.reach(step)
	})
}

func (e *episode) first() *promises.Recovery {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.recoveries[0]
}

func (e *episode) isClosed() bool {
	select {
	case <-e.closed:
		return true
	default:
		return false
	}
}

// reach lets loose the strikes that are aimed at a step or an earlier one. The channel closes when they have landed.
func (e *episode) reach(step string) <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	var landing sync.WaitGroup
	e.strikes = slices.DeleteFunc(e.strikes, func(s strike) bool {
		if slices.Index(steps, s.step) > slices.Index(steps, step) {
			return false
		}
		landing.Add(1)
		e.busy.Go(func() {
			s.fault.do(e, s, func() {
				e.noteHit(hit{Fault: s.fault.name, Wide: s.fault.wide, Episode: e.number, At: time.Now()})
				landing.Done()
			})
		})
		return true
	})
	landed := make(chan struct{})
	go func() {
		landing.Wait()
		close(landed)
	}()
	return landed
}

// ambush keeps the product at a step until the strikes there have landed, or for as long as it can bear.
func (e *episode) ambush(step string) {
	select {
	case <-e.reach(step):
	case <-time.After(resetTimeout / 2):
	}
}

func (f *fleet) onLook(name string) {
	for _, playing := range f.playing.Range {
		switch e := playing.(*episode); {
		case e.node.name == name:
			e.ambush(stepListPods)
		case name == "" && e.confirming.Load():
			e.ambush(stepListClaims)
		}
	}
	look := promises.Look{Node: name, Revision: f.revision(), At: time.Now()}
	f.note(func(r *promises.Record) { r.Looks = append(r.Looks, look) })
}

// tidy does what an operator would after the incident.
func (e *episode) tidy() bool {
	e.must("delete the pods", func(ctx context.Context) error {
		return e.Cluster.Client.CoreV1().Pods(e.Name).DeleteCollection(ctx,
			metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{FieldSelector: "spec.nodeName=" + e.node.name})
	})
	return e.release()
}

// release waits until no recovery has the node, and lifts its quarantine if it has one.
func (e *episode) release() bool {
	from := e.revision()
	defer func() {
		lifted := promises.Release{Node: e.node.name, From: from, Until: e.revision()}
		e.note(func(r *promises.Record) { r.Releases = append(r.Releases, lifted) })
	}()
	return e.insist(func(ctx context.Context) error {
		node, err := e.readNode(ctx)
		if node.Owner != "" {
			return errors.New("the taint is still on")
		}
		if !node.Quarantined {
			return cmp.Or(err, e.checkNoQuarantineIsKept(ctx))
		}
		options := client.StartWorkflowOptions{ID: e.newName("release"), TaskQueue: api.TaskQueue}
		release, err := e.Client.ExecuteWorkflow(ctx, options, api.ReleaseWorkflow, api.Release{Node: e.node.name})
		if err != nil {
			return err
		}
		err = release.Get(ctx, nil)
		if refusal, ok := errors.AsType[*temporal.ApplicationError](err); ok && refusal.Type() == api.ErrorCheckFailed {
			e.node.host.BindDrivers() // a rebind that failed has left its GPU without one
		}
		return err
	}) == nil
}

// checkNoQuarantineIsKept fails while a Node that has registered again has yet to get its quarantine back.
func (e *episode) checkNoQuarantineIsKept(ctx context.Context) error {
	keeper, err := e.describe(ctx, "gpu-recovery-quarantine-"+e.node.name, "")
	if err == nil && keeper.GetCloseTime() == nil {
		return errors.New("its quarantine's workflow is open")
	}
	return unlessClosed(err)
}

func (e *episode) isFree() bool {
	node, err := e.readNode(e.ctx)
	return err == nil && node.Owner == ""
}

func (e *episode) readNode(ctx context.Context) (promises.NodeVersion, error) {
	node, err := e.Cluster.Client.CoreV1().Nodes().Get(ctx, e.node.name, metav1.GetOptions{})
	if err != nil {
		return promises.NodeVersion{}, err
	}
	return versionOf(node, testenv.Change{}), nil
}
