package worker

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"reflect"
	"sync"
	"time"

	"go.temporal.io/sdk/client"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

const (
	rejoinEvery = 500 * time.Millisecond
	// keepersEvery is how soon a quarantine is remembered again after Temporal has lost its data.
	keepersEvery  = 30 * time.Second
	rejoinTimeout = 10 * time.Second
)

// rejoinWatch carries a quarantine, or the taint of a running reset, over to a Node that is deleted and registers again.
type rejoinWatch struct {
	kube     *kube.Client
	temporal client.Client

	// seen is nil before the first pass.
	seen map[string]*corev1.Node
	// changed are the nodes whose keeper has yet to be told.
	changed map[string]bool
	// orphans are the resets whose Node was deleted.
	orphans          map[string]*contract.UndoRecord
	listed           bool
	keepersStartedAt time.Time

	// newOrphans come from the watch, since a Node may get its reset and be deleted between two passes.
	mutex      sync.Mutex
	newOrphans map[string]*contract.UndoRecord
}

func watchRejoins(k *kube.Client, c *temporal, log *slog.Logger, t *tasks) error {
	w := &rejoinWatch{
		kube: k, temporal: c.Client, changed: map[string]bool{},
		orphans: map[string]*contract.UndoRecord{}, newOrphans: map[string]*contract.UndoRecord{},
	}
	t.Go(func(ctx context.Context) error {
		for pause := rejoinEvery; await.Sleep(ctx, pause) == nil; {
			pause = rejoinEvery
			if err := w.pass(ctx); err != nil && ctx.Err() == nil {
				log.Warn("Keeping quarantines failed, and is tried again", "error", err)
				pause = sweepEvery
			}
		}
		return nil
	})
	return k.OnNodeGone(w.noteOrphan)
}

func (w *rejoinWatch) noteOrphan(last *corev1.Node) {
	if record := marks.ResetUnderWay(last); record != nil {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		w.newOrphans[last.Name] = record
	}
}

// takeOrphans comes before noteChanges, which then no longer sees their Nodes.
func (w *rejoinWatch) takeOrphans() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	maps.Copy(w.orphans, w.newOrphans)
	clear(w.newOrphans)
}

func (w *rejoinWatch) pass(ctx context.Context) error {
	if synced := w.kube.Ready() == nil; !synced {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, rejoinTimeout)
	defer cancel()
	w.takeOrphans()
	w.noteChanges()
	return errors.Join(w.retaint(ctx), w.tellKeepers(ctx), w.startKeepers(ctx), w.listKeepers(ctx))
}

func (w *rejoinWatch) noteChanges() {
	now := make(map[string]*corev1.Node, len(w.seen))
	for _, node := range w.kube.Nodes() {
		now[node.Name] = node
		if w.seen != nil && w.seen[node.Name] == nil {
			w.changed[node.Name] = true
		}
	}
	for name, before := range w.seen {
		switch node := now[name]; {
		case node == before:
		case node == nil || node.UID != before.UID || !reflect.DeepEqual(marks.ToKeep(before, false), marks.ToKeep(node, false)):
			w.changed[name] = true
		}
	}
	w.seen = now
}

func (w *rejoinWatch) retaint(ctx context.Context) error {
	maps.DeleteFunc(w.orphans, func(_ string, r *contract.UndoRecord) bool { return time.Since(r.Reset.Deadline) > gpu.MaxResetTimeout })
	for name, record := range w.orphans {
		if w.seen[name] == nil {
			continue
		}
		err := w.kube.UpdateNode(ctx, contract.Owner{Node: name}, func(node *corev1.Node) error {
			// The guard lasts as long as the recovery, and after a terminate until the reset is settled.
			open, err := temporalx.IsOpen(ctx, w.temporal, contract.GuardID(name), "")
			if open && node.UID != record.NodeUID {
				marks.Inherit(node, record)
			}
			return err
		})
		if err != nil {
			return err
		}
		delete(w.orphans, name)
	}
	return nil
}

func (w *rejoinWatch) tellKeepers(ctx context.Context) error {
	for name := range w.changed {
		var err error
		if node := w.seen[name]; node != nil && marks.ReadQuarantine(node) != nil {
			err = temporalx.SignalKeeper(ctx, w.temporal, name, contract.SignalLook, nil)
		} else {
			err = temporalx.IgnoreNotFound(w.temporal.SignalWorkflow(ctx, contract.QuarantineID(name), "", contract.SignalLook, nil))
		}
		if err != nil {
			return err
		}
		delete(w.changed, name)
	}
	return nil
}

// startKeepers covers the quarantines that have none: an earlier release made them, or Temporal has lost it.
func (w *rejoinWatch) startKeepers(ctx context.Context) error {
	if time.Since(w.keepersStartedAt) < keepersEvery {
		return nil
	}
	for name, node := range w.seen {
		if marks.ReadQuarantine(node) == nil {
			continue
		}
		if err := temporalx.StartKeeper(ctx, w.temporal, name); err != nil {
			return err
		}
	}
	w.keepersStartedAt = time.Now()
	return nil
}

// listKeepers has each keeper look once, for what changed while no worker ran.
func (w *rejoinWatch) listKeepers(ctx context.Context) error {
	if w.listed {
		return nil
	}
	nodes, err := temporalx.KeptNodes(ctx, w.temporal)
	for _, name := range nodes {
		w.changed[name] = true
	}
	w.listed = err == nil
	return err
}
