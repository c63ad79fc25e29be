package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

const (
	// maxScanned bounds a search by memo, on a Temporal without the search attributes.
	maxScanned = 20000
	// Most commands need only the first page. The later ones are as large as Temporal allows.
	firstPage, laterPages = 100, 1000
	// listLag is how long a workflow that has just started may be missing from Temporal's lists.
	listLag = 2 * time.Second
)

// execution is one recovery as Temporal lists it.
type execution struct {
	*workflowpb.WorkflowExecutionInfo
}

func (e execution) id() string  { return e.GetExecution().GetWorkflowId() }
func (e execution) run() string { return e.GetExecution().GetRunId() }
func (e execution) open() bool  { return e.GetCloseTime() == nil }

func (e execution) isShadow() bool { return e.GetType().GetName() == api.ShadowWorkflow }
func (e execution) hasPool() bool  { return e.summary().Pool != "" }

// indexed is a search attribute, or empty.
func (e execution) indexed(attribute string) (value string) {
	_ = converter.GetDefaultDataConverter().FromPayload(e.GetSearchAttributes().GetIndexedFields()[attribute], &value)
	return value
}

// wait is what blocked the recovery when that last changed, or zero.
func (e execution) wait() (wait contract.Wait) {
	_ = converter.GetDefaultDataConverter().FromPayload(e.GetMemo().GetFields()[contract.MemoWait], &wait)
	return wait
}

// summary is the status in the recovery's memo, corrected where the workflow has gone on or closed without updating it.
func (e execution) summary() api.Status {
	status := api.Status{GPUs: []string{}}
	if memo := e.GetMemo().GetFields()[contract.MemoSummary]; memo != nil {
		_ = converter.GetDefaultDataConverter().FromPayload(memo, &status) // then the list shows less
	}
	status.WorkflowID, status.StartedAt, status.Blockers = e.id(), e.GetStartTime().AsTime(), []api.Blocker{}
	status.Node, status.Pool = cmp.Or(status.Node, e.indexed(api.SearchNode)), cmp.Or(e.indexed(api.SearchPool), status.Pool)
	if e.isShadow() && status.Shadow == nil {
		status.Shadow = &api.Shadow{}
	}
	switch {
	case e.open():
		status.Phase, status.Message = api.PhaseUnknown, ""
		if wait := e.wait(); len(wait.Blockers) > 0 {
			status.Phase = wait.Phase
		}
		status.Phase = cmp.Or(api.Phase(e.indexed(api.SearchPhase)), status.Phase)
	case !status.Phase.Final():
		status.Phase, status.EndedAt = api.PhaseFailed, e.GetCloseTime().AsTime()
		if status.Message = fmt.Sprintf("The workflow closed as %s", e.GetStatus()); !e.isShadow() {
			status.Message += "; its guard cleans up"
		}
	}
	return status
}

// filter selects recoveries. Its zero value selects all the real ones.
type filter struct {
	node, pool string
	// nodes are those that match the selector.
	selector string
	nodes    sets.Set[string]
	// since leaves out those that ended before it.
	since    time.Time
	openOnly bool
	// shadows adds the runs of rules in shadow mode.
	shadows bool
	limit   int
}

// query has the conditions that every Temporal takes, and those that need the search attributes. The names in them are checked ones.
func (f filter) query() (plain, indexed string) {
	plain = fmt.Sprintf("WorkflowType = '%s'", api.RecoveryWorkflow)
	if f.shadows {
		plain = fmt.Sprintf("WorkflowType IN ('%s', '%s')", api.RecoveryWorkflow, api.ShadowWorkflow)
	}
	switch {
	case f.openOnly:
		return plain + " AND ExecutionStatus = 'Running'", ""
	case !f.since.IsZero():
		plain += fmt.Sprintf(" AND (ExecutionStatus = 'Running' OR CloseTime >= '%s')", f.since.UTC().Format(time.RFC3339Nano))
	}
	const isOrLacks = " AND (%[1]s = '%[2]s' OR %[1]s IS NULL)"
	if f.node != "" {
		indexed += fmt.Sprintf(isOrLacks, api.SearchNode, f.node)
	}
	if f.pool != "" {
		indexed += fmt.Sprintf(isOrLacks, api.SearchPool, f.pool)
	}
	return plain, indexed
}

// matches is not sure of an open recovery without search attributes: its memo lacks the pool until it has its turn.
func (f filter) matches(e execution) (matches, sure bool) {
	if f.node == "" && f.pool == "" && f.selector == "" {
		return true, true
	}
	s := e.summary()
	sure = f.pool == "" || s.Pool != "" || !e.open()
	return (f.node == "" || s.Node == f.node) && (f.selector == "" || f.nodes.Has(s.Node)) && (f.pool == "" || s.Pool == f.pool || !sure), sure
}

// list returns recoveries, the running ones first and then the newest.
func (r remote) list(ctx context.Context, f filter) ([]execution, error) {
	plain, indexed := f.query()
	found, err := r.scan(ctx, plain+indexed, f)
	if _, unregistered := errors.AsType[*serviceerror.InvalidArgument](err); unregistered && indexed != "" {
		return r.scan(ctx, plain, f)
	}
	return found, err
}

// scan counts only sure matches towards the limit.
func (r remote) scan(ctx context.Context, query string, f filter) ([]execution, error) {
	var found []execution
	page := &workflowservice.ListWorkflowExecutionsRequest{Query: query, PageSize: firstPage}
	for scanned, counted := 0, 0; scanned < maxScanned; page.PageSize = laterPages {
		answer, err := r.ListWorkflow(ctx, page)
		if err != nil {
			return nil, fmt.Errorf("listing recoveries: %w", err)
		}
		for _, info := range answer.GetExecutions() {
			matches, sure := f.matches(execution{info})
			if !matches {
				continue
			}
			if found = append(found, execution{info}); sure {
				counted++
			}
			if f.limit > 0 && counted == f.limit {
				return found, nil
			}
		}
		scanned += int(page.GetPageSize())
		if page.NextPageToken = answer.GetNextPageToken(); len(page.GetNextPageToken()) == 0 {
			break
		}
	}
	return found, nil
}

// seeList ends an error about a name, unless that list is empty.
func (r remote) seeList(ctx context.Context) string {
	if some, _ := r.list(ctx, filter{limit: 1}); len(some) == 0 {
		return ""
	}
	return "; see gpu-recovery list"
}

// describe returns the zero execution when there is no such workflow.
func (r remote) describe(ctx context.Context, id, run string) (execution, error) {
	info, err := temporalx.Describe(ctx, r, id, run)
	if _, missing := errors.AsType[*serviceerror.NotFound](err); err != nil && !missing {
		return execution{}, fmt.Errorf("looking for %.64q: %w", id, err)
	}
	return execution{info}, nil
}

// find takes a workflow ID or a node's name. For a node it returns the open recoveries,
// the one that holds the node first; if none is open, the latest one.
func (r remote) find(ctx context.Context, name string) (found []execution, holdsNode bool, err error) {
	byID, err := r.describe(ctx, name, "")
	if err != nil || byID.GetType().GetName() == api.RecoveryWorkflow {
		return []execution{byID}, false, err
	}
	if byID.isShadow() {
		return nil, false, fmt.Errorf("%s is a shadow run, which changes nothing and takes no orders", sanitize(name))
	}
	missing := func() error {
		return fmt.Errorf("no recovery has the workflow ID or the node %.64q%s", name, r.seeList(ctx))
	}
	node, err := request.NodeName(name)
	if err != nil {
		return nil, false, missing()
	}
	holder, err := r.holder(ctx, node)
	if err != nil {
		return nil, false, err
	}
	if found, err = r.list(ctx, filter{node: node, openOnly: true}); err != nil {
		return nil, false, err
	}
	if holder.WorkflowExecutionInfo != nil {
		return append([]execution{holder}, slices.DeleteFunc(found, func(e execution) bool { return e.run() == holder.run() })...), true, nil
	}
	for began := time.Now(); len(found) == 0 && err == nil; time.Sleep(listLag / 10) {
		if found, err = r.list(ctx, filter{node: node, limit: 1}); len(found) > 0 {
			break
		}
		if time.Since(began) > listLag {
			return nil, false, missing()
		}
	}
	return found, false, err
}

// holder returns the running recovery that has the node's lock, or the zero execution.
func (r remote) holder(ctx context.Context, node string) (execution, error) {
	guard, err := r.describe(ctx, contract.GuardID(node), "")
	parent := guard.GetParentExecution()
	if parent == nil || guard.GetStatus() != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return execution{}, err
	}
	holder, err := r.describe(ctx, parent.GetWorkflowId(), parent.GetRunId())
	if !holder.open() {
		return execution{}, err
	}
	return holder, err
}
