// Package faults holds the GPUFaults workflow, which turns a node's faults into recoveries.
package faults

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/audit"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/recovery"
	"github.com/gpu-recovery/gpu-recovery/workflows/internal/step"
)

// listingTimeout is short, since the recovery itself finds out whether the agent is there.
const listingTimeout = 15 * time.Second

// handler takes every fault of one node. Its state is all in triage.State, which each run hands to the next.
type handler struct {
	triage.State
	changed bool
	// oneFault ends Legacy, and fencing Unfenced.
	oneFault, fencing step.LateChange
	// ended is applied at the next evaluation, so that no decision uses a view from before a recovery's end.
	ended     []endedRecovery
	shadowing shadowing
	// awaitingView have left the inbox, and are not decided on yet.
	awaitingView []contract.Fault
	cancels      int
	actions      audit.Writer
}

type endedRecovery struct {
	// OpenRecovery is filled in once the end is applied.
	contract.OpenRecovery
	run     string
	outcome contract.Outcome
}

// Workflow is the GPUFaults workflow. It ends when it has nothing left to remember.
func Workflow(ctx workflow.Context, state triage.State) error {
	h := &handler{State: state}
	h.Legacy, h.Unfenced = true, true
	h.catchUp(ctx)
	if err := h.listen(ctx); err != nil {
		return err
	}
	if !h.Legacy {
		for _, event := range h.Events {
			h.write(ctx, event)
		}
	}
	for _, open := range h.Open {
		h.watch(ctx, open.Owner, nil)
	}
	h.endEarlierShadows(ctx)
	for {
		if step.HistoryIsLong(ctx) {
			h.actions.Flush(ctx)
		}
		step.LetHandlersRun(ctx)
		if step.HistoryIsLong(ctx) && len(h.Inbox) <= triage.MaxFaults {
			return workflow.NewContinueAsNewError(ctx, contract.FaultsWorkflow, h.State) // the new run evaluates first
		}
		if err := h.evaluate(ctx); err != nil {
			return err
		}
		if done, err := h.awaitChange(ctx); done || err != nil {
			return err
		}
	}
}

// catchUp ends Legacy and Unfenced at a run's first step that is not replayed.
func (h *handler) catchUp(ctx workflow.Context) {
	if h.Legacy {
		h.Legacy = !h.oneFault.Ask(ctx, "one-fault")
	}
	if h.Unfenced && !h.Legacy {
		h.Unfenced = !h.fencing.Ask(ctx, "fence")
	}
}

func (h *handler) listen(ctx workflow.Context) error {
	step.OnSignal(ctx, contract.SignalFault, "Sent by the node's agent, and for alerts.", func(ctx workflow.Context, batch contract.FaultBatch) {
		if h.catchUp(ctx); h.Legacy {
			batch.More = nil
		}
		for _, f := range append([]contract.Fault{batch.Fault}, batch.More...) {
			if err := h.Receive(f); err != nil {
				workflow.GetLogger(ctx).Warn("A fault was dropped", "node", h.Node, "error", err)
				continue
			}
			h.changed = true
		}
	})
	step.OnSignal(ctx, contract.SignalLook, "Sent by a worker when conditions or device taints change.", func(ctx workflow.Context, payload converter.RawValue) {
		var look contract.Look
		if h.catchUp(ctx); !h.Legacy && converter.GetDefaultDataConverter().FromPayload(payload.Payload(), &look) == nil {
			h.Note(look)
			h.noteCancel(ctx, look)
		}
		h.changed = true
	})
	return workflow.SetQueryHandlerWithOptions(ctx, contract.QueryFaultState, func() (triage.State, error) { return h.State, nil },
		workflow.QueryHandlerOptions{Description: "The faults that wait, and those that were dealt with."})
}

// evaluate decides on all that has happened since it last ran.
func (h *handler) evaluate(ctx workflow.Context) error {
	h.catchUp(ctx)
	received, ended := h.Inbox, h.ended
	h.awaitingView, h.Inbox, h.ended, h.changed = received, nil, nil, false
	for i, e := range ended {
		if ended[i].OpenRecovery = h.End(e.run, e.outcome, workflow.Now(ctx)); h.Unfenced {
			h.reportFailure(ctx, ended[i])
		}
	}
	var view contract.FaultView
	input := contract.ViewInput{Node: h.Node, Triggers: triage.Triggers(received, h.Pending, h.Remembered()), Since: h.Since(), Inherit: !h.FenceRead}
	if err := step.Start(ctx, step.OnCluster("Look at "+h.Node, 0), step.Cluster.ViewFaults, input).Get(ctx, &view); err != nil {
		return err
	}
	h.awaitingView = nil
	active, shadowed, hasShadow := triage.Share{Received: received, View: view}, triage.Share{}, h.hasShadow(ctx, view)
	if hasShadow {
		active, shadowed = h.Divide(received, view, workflow.Now(ctx))
	}
	if err := h.act(ctx, active, ended); err != nil {
		return err
	}
	if hasShadow {
		h.evaluateShadow(ctx, shadowed)
	}
	h.setDetails(ctx)
	return nil
}

// act carries out what the rules that are not in shadow mode call for.
func (h *handler) act(ctx workflow.Context, share triage.Share, ended []endedRecovery) error {
	watched, view := len(h.Open), share.View
	decisions := h.Take(share.Received, view, workflow.Now(ctx))
	h.recordCancel(ctx)
	if h.shadowing.change.Taken() {
		h.WithdrawShadowed(view)
	}
	for _, open := range h.Open[watched:] {
		h.watch(ctx, open.Owner, nil)
	}
	if h.Due(workflow.Now(ctx)) {
		order, more := h.plan(ctx, view)
		if decisions = append(decisions, more...); order != nil {
			if err := h.execute(ctx, order); err != nil {
				return err
			}
		}
	}
	if !h.Unfenced {
		h.fence(ctx, view)
		h.withdraw(ctx)
		for _, e := range ended {
			h.reportFailure(ctx, e)
		}
	}
	h.reportDecisions(ctx, decisions)
	h.recordFaults(ctx, decisions)
	return nil
}

func (h *handler) plan(ctx workflow.Context, view contract.FaultView) (*contract.FaultOrder, []triage.Decision) {
	h.readJournal(ctx, view)
	devices := h.survey(ctx, view)
	if h.IsCanceling() { // it came while the agent was asked
		return nil, nil
	}
	return h.Plan(view, devices, workflow.Now(ctx))
}

// readJournal asks the agent for its last resets, which Temporal may have forgotten. Without them, a fault may get a second one.
func (h *handler) readJournal(ctx workflow.Context, view contract.FaultView) {
	if !h.NeedsJournal(view) {
		return
	}
	options := step.OnAgent(h.Node, "List the last resets", listingTimeout)
	options.RetryPolicy.MaximumAttempts = 1 // an older agent lacks the activity
	var resets []contract.Cover
	if err := step.Start(ctx, options, step.Agent.ListResets).Get(ctx, &resets); err != nil {
		workflow.GetLogger(ctx).Warn("The agent did not list its resets", "node", h.Node, "error", err)
	}
	h.Recall(resets)
}

// survey asks the agent for the GPUs' UUIDs and functions. Without them, a fault that names one may start a recovery of its own.
func (h *handler) survey(ctx workflow.Context, view contract.FaultView) []gpu.Device {
	if !h.NeedsDevices(view) {
		return nil
	}
	return h.listDevices(ctx)
}

func (h *handler) listDevices(ctx workflow.Context) (devices []gpu.Device) {
	var survey gpu.Survey
	if err := step.Start(ctx, step.OnAgent(h.Node, "List the GPUs", listingTimeout), step.Agent.SurveyGPUs).Get(ctx, &survey); err != nil {
		workflow.GetLogger(ctx).Warn("The agent did not list its GPUs", "node", h.Node, "error", err)
	}
	for _, item := range survey.GPUs {
		devices = append(devices, item.Device)
	}
	return devices
}

func (h *handler) execute(ctx workflow.Context, order *contract.FaultOrder) error {
	if order.OverLimit {
		input := contract.QuarantineInput{Owner: h.self(ctx), Reason: triage.Reason(order)}
		input.Owner.Run += workflow.Now(ctx).String() // it keys the event, and one run may quarantine again after a release
		for _, id := range order.GPUs {
			if address, err := gpu.ParseAddress(id); err == nil {
				input.GPUs = append(input.GPUs, address)
			}
		}
		return step.Start(ctx, step.OnCluster("Quarantine", 0), step.Cluster.Quarantine, input).Get(ctx, nil)
	}
	id := contract.RuleRecoveryID(h.Node, order.Rule.Name, workflow.Now(ctx))
	start := recovery.StartChild
	if h.Retry.Failures > 0 {
		start = recovery.StartRetry
	}
	child := start(ctx, id, h.requestFor(order))
	run, err := recovery.AwaitStart(ctx, child)
	if err != nil {
		// The ID is taken, and the next second gives another.
		workflow.GetLogger(ctx).Warn("A recovery did not start, and is tried again", "node", h.Node, "error", err)
		h.Pending, h.NotBefore = append(h.Pending, order.Faults...), workflow.Now(ctx).Add(time.Second)
		return ctx.Err()
	}
	owner := contract.Owner{Node: h.Node, WorkflowID: id, Run: run}
	h.Open = append(h.Open, contract.OpenRecovery{Owner: owner, Order: order})
	h.watch(ctx, owner, child)
	return nil
}

func (h *handler) requestFor(order *contract.FaultOrder) api.Request {
	return api.Request{Node: h.Node, GPUs: order.GPUs, Method: api.MethodAuto, Reason: triage.Reason(order), Rule: order.Rule.Name}
}

func (h *handler) watch(ctx workflow.Context, owner contract.Owner, child workflow.Future) {
	recovery.OnOutcome(ctx, owner, child, step.HeartbeatTimeout, func(o contract.Outcome) {
		h.ended, h.changed = append(h.ended, endedRecovery{run: owner.Run, outcome: o}), true
	})
}

// awaitChange waits for a signal, a recovery's end or a timer. It returns done when nothing is left to wait for.
func (h *handler) awaitChange(ctx workflow.Context) (done bool, err error) {
	if step.LetHandlersRun(ctx); h.changed {
		return false, nil
	}
	now, shouldWake := workflow.Now(ctx), func() bool { return h.changed || step.HistoryIsLong(ctx) }
	switch wake := h.Wake(now); {
	case wake.After(now):
		_, err = step.AwaitFor(ctx, wake.Sub(now), "Look again", shouldWake)
	case !wake.IsZero():
	case h.HasOpen():
		err = workflow.Await(ctx, shouldWake)
	case !h.hasWrittenAll():
		err = workflow.Await(ctx, func() bool { return shouldWake() || h.hasWrittenAll() })
		if step.LetHandlersRun(ctx); !shouldWake() {
			return true, err
		}
	default:
		return true, nil
	}
	return false, err
}

func (h *handler) hasWrittenAll() bool { return len(h.Events) == 0 && h.actions.Idle() }

func (h *handler) self(ctx workflow.Context) contract.Owner {
	execution := workflow.GetInfo(ctx).WorkflowExecution
	return contract.Owner{Node: h.Node, NodeUID: h.NodeUID, WorkflowID: execution.ID, Run: execution.RunID}
}

func (h *handler) setDetails(ctx workflow.Context) {
	pending := text.Map(h.Pending, func(f contract.Fault) string { return f.Text })
	open := text.Map(h.Open, func(r contract.OpenRecovery) string { return r.Owner.WorkflowID })
	workflow.SetCurrentDetails(ctx, step.Markdown(fmt.Sprintf("%d open recoveries: %s\n\n%d faults wait: %s", len(open), text.List(open, 3), len(pending), text.List(pending, 5))))
}
