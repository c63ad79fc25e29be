package starter

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
)

const followEvery = 500 * time.Millisecond

// follow shows a recovery's progress to its end, and returns an error unless the GPUs recovered.
func (r remote) follow(cmd *cobra.Command, id, run string) error {
	ctx := cmd.Context()
	view := newProgressView(cmd)
	view.printLine("Following " + sanitize(id))
	running, ended := context.WithCancel(ctx)
	defer ended()
	go func() {
		_, _ = r.result(running, id, run) // it only ends the wait below early
		ended()
	}()
	for {
		e, err := r.describe(ctx, id, run)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("stopped following. The recovery goes on; to stop it: gpu-recovery cancel %s", sanitize(id))
		case err != nil:
			view.show(api.Status{Phase: api.PhaseUnknown, Message: "Temporal does not answer; still trying", StartedAt: time.Now()})
		case e.WorkflowExecutionInfo == nil:
			return fmt.Errorf("workflow %s is no longer known to Temporal", sanitize(id))
		case !e.open():
			view.clear()
			return printResult(cmd, r.status(ctx, e))
		default:
			if status := r.afresh(ctx).status(ctx, e); ctx.Err() == nil {
				view.show(status)
			}
		}
		wake := running.Done()
		if running.Err() != nil {
			wake = ctx.Done()
		}
		select {
		case <-wake:
		case <-time.After(followEvery):
		}
	}
}

func printResult(cmd *cobra.Command, status api.Status) error {
	if err := emit(cmd, status, statusText(status, time.Now())); err != nil || status.Phase == api.PhaseRecovered {
		return err
	}
	return fmt.Errorf("not recovered: %s", sanitize(status.Message))
}
