package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/rollout"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// maxExplained is how many of a rollout's recoveries are asked what they are doing, and shown.
const maxExplained = 10

// rolloutStatus needs no worker for a rollout that ended by itself.
func (r remote) rolloutStatus(ctx context.Context, e execution) (status api.RolloutStatus, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if !e.open() {
		if _, err := temporalx.StatusFromError(r.GetWorkflow(ctx, e.id(), e.run()).Get(ctx, &status), &status); err == nil {
			return status, nil
		}
	}
	err = r.query(ctx, e.id(), e.run(), api.QueryStatus, &status)
	switch {
	case !e.open():
		status.WorkflowID, status.Phase, status.EndedAt = e.id(), api.RolloutFailed, e.GetCloseTime().AsTime()
		status.Message, _, _ = strings.Cut(status.Message, "; "+rollout.ApprovalPrefix)
		status.ApproveBy = time.Time{} // it can no longer be approved
		status.StartedAt = cmp.Or(status.StartedAt, e.GetStartTime().AsTime())
		status.Message = fmt.Sprintf("The workflow closed as %s; recoveries that it had started go on. %s", e.GetStatus(), status.Message)
	case err != nil:
		return status, fmt.Errorf("asking rollout %s: %w", sanitize(e.id()), err)
	}
	return status, nil
}

// explainRunning says what the first of the running recoveries are doing.
func (r remote) explainRunning(ctx context.Context, status *api.RolloutStatus) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var queries sync.WaitGroup
	for i := range status.Running[:min(len(status.Running), maxExplained)] {
		queries.Go(func() {
			running := &status.Running[i]
			if recovery, err := temporalx.Status(ctx, r, running.WorkflowID, ""); err == nil {
				if running.Message = string(recovery.Phase); len(recovery.Blockers) > 0 {
					running.Message += ": " + blocker.Describe(recovery.Blockers[0])
				}
			}
		})
	}
	queries.Wait()
}

// followRollout shows a rollout's progress to its end, and returns an error unless every node
// recovered. With detach it returns once the selector has been accepted.
func (r remote) followRollout(cmd *cobra.Command, id string, detach bool) error {
	ctx, view := cmd.Context(), newProgressView(cmd)
	if !detach {
		view.printLine("Following " + sanitize(id))
	}
	for {
		var status api.RolloutStatus
		e, err := r.describe(ctx, id, "")
		if err == nil && e.WorkflowExecutionInfo == nil {
			return fmt.Errorf("workflow %s is no longer known to Temporal", sanitize(id))
		} else if err == nil {
			status, err = r.afresh(ctx).rolloutStatus(ctx, e)
		}
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("stopped following. The rollout goes on; to stop it: gpu-recovery rollout cancel %s", sanitize(id))
		case err != nil:
			view.show(api.Status{Phase: api.PhaseUnknown, Message: "Temporal or the worker does not answer; still trying", StartedAt: time.Now()})
		case !status.EndedAt.IsZero():
			view.clear()
			return printRolloutResult(cmd, status)
		case status.Phase == api.RolloutSelecting:
		case detach:
			return emit(cmd, status, fmt.Sprintf("Started %s on %d node(s)\nTo follow it: gpu-recovery rollout status --follow %[1]s\n", sanitize(id), status.Nodes))
		default:
			r.explainRunning(ctx, &status)
			view.show(asProgress(status))
		}
		_ = await.Sleep(ctx, followEvery)
	}
}

// asProgress puts a rollout in the form that progressView shows.
func asProgress(s api.RolloutStatus) api.Status {
	progress := api.Status{Phase: api.Phase(s.Phase), Message: fmt.Sprintf("%s; %d running", s.Message, len(s.Running)), StartedAt: s.StartedAt}
	for _, running := range s.Running[:min(len(s.Running), maxExplained)] {
		progress.Blockers = append(progress.Blockers, api.Blocker{Kind: api.BlockerNode, Name: running.Node, Reason: running.Message})
	}
	return progress
}

func printRolloutResult(cmd *cobra.Command, status api.RolloutStatus) error {
	if status.Nodes == 0 && status.Phase != api.RolloutCompleted && !wantsJSON(cmd) {
		return errors.New(sanitize(status.Message)) // it was refused, so there is no progress to show
	}
	if err := emit(cmd, status, rolloutText(status)); err != nil || status.Phase == api.RolloutCompleted {
		return err
	}
	return fmt.Errorf("the rollout ended as %s: %s", status.Phase, sanitize(status.Message))
}

func rolloutText(s api.RolloutStatus) string {
	lines := func(nodes []api.RolloutNode, limit int) (lines []string) {
		for _, n := range nodes[:min(len(nodes), limit)] {
			lines = append(lines, strings.TrimSuffix(n.Node+": "+n.Message, ": "))
		}
		if len(nodes) > limit {
			lines = append(lines, fmt.Sprintf("and %d more", len(nodes)-limit))
		}
		return lines
	}
	approved := ""
	if s.Approved {
		approved = "yes"
	}
	return fields("Workflow", s.WorkflowID, "Selector", s.Selector, "Method", string(s.Method), "Phase", string(s.Phase), "Approved", approved,
		"Elapsed", rolloutElapsed(s), "Waiting", strconv.Itoa(s.Waiting), "Message", s.Message) +
		section("Running", lines(s.Running, maxExplained)) + section("Failed", lines(s.Failures, len(s.Failures)))
}

func rolloutListText(statuses []api.RolloutStatus) string {
	rows := [][]string{{"WORKFLOW", "SELECTOR", "METHOD", "PHASE", "RECOVERED", "FAILED", "ELAPSED"}}
	for _, s := range statuses {
		rows = append(rows, []string{
			s.WorkflowID, s.Selector, string(s.Method), string(s.Phase), fmt.Sprintf("%d/%d", s.Recovered, s.Nodes), strconv.Itoa(s.Failed), rolloutElapsed(s),
		})
	}
	return table(rows...)
}

func rolloutElapsed(s api.RolloutStatus) string {
	return elapsed(api.Status{StartedAt: s.StartedAt, EndedAt: s.EndedAt}, time.Now())
}
