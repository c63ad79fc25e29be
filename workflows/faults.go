package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/names"
	"github.com/gpu-recovery/gpu-recovery/internal/outcome"
	"github.com/gpu-recovery/gpu-recovery/internal/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/wire"
	"github.com/gpu-recovery/gpu-recovery/internal/words"
)

// listingPatience is short, since the recovery itself finds out whether the agent is there.
const listingPatience = 15 * time.Second

// faultDesk takes every fault of one node. Its state is all in triage.State, which each run hands to the next.
type faultDesk struct {
	triage.State
	changed bool
	// ended waits for the next look, so that none is decided on a view from before a recovery's end.
	ended []endedRecovery
}

type endedRecovery struct {
	run     string
	outcome outcome.Outcome
}

// triageFaults is the GPUFaults workflow. It ends when it has nothing left to remember.
func triageFaults(ctx workflow.Context, state triage.State) error {
	d := &faultDesk{State: state}
	if err := d.listen(ctx); err != nil {
		return err
	}
	for _, open := range d.Open {
		d.watch(ctx, open.Owner, nil)
	}
	for {
		letHandlersRun(ctx)
		if historyIsLong(ctx) {
			return workflow.NewContinueAsNewError(ctx, names.FaultsWorkflow, d.State) // which begins with a look
		}
		if err := d.look(ctx); err != nil {
			return err
		}
		if done, err := d.rest(ctx); done || err != nil {
			return err
		}
	}
}

func (d *faultDesk) listen(ctx workflow.Context) error {
	onSignal(ctx, names.SignalFault, "Sent by the node's agent, and for alerts.", func(ctx workflow.Context, f triage.Fault) {
		if err := d.Receive(f); err != nil {
			workflow.GetLogger(ctx).Warn("A fault was dropped", "node", d.Node, "error", err)
			return
		}
		d.changed = true
	})
	onSignal(ctx, names.SignalLook, "Sent by a worker when conditions or device taints change.", func(workflow.Context, converter.RawValue) { d.changed = true })
	return workflow.SetQueryHandlerWithOptions(ctx, names.QueryFaultState, func() (triage.State, error) { return d.State, nil },
		workflow.QueryHandlerOptions{Description: "The faults that wait, and those that were dealt with."})
}

// look decides on all that has happened since the last look.
func (d *faultDesk) look(ctx workflow.Context) error {
	news, ended := d.Inbox, d.ended
	d.Inbox, d.ended, d.changed = nil, nil, false
	for _, e := range ended {
		d.tellEnd(ctx, d.End(e.run, e.outcome, workflow.Now(ctx)), e.outcome)
	}
	var view triage.View
	input := wire.ViewInput{Node: d.Node, Triggers: triage.Triggers(news, d.Pending, d.Held())}
	if err := execute(ctx, onCluster("Look at "+d.Node, 0), cluster.ViewFaults, input).Get(ctx, &view); err != nil {
		return err
	}
	watched := len(d.Open)
	verdicts := d.Take(news, view, workflow.Now(ctx))
	for _, open := range d.Open[watched:] {
		d.watch(ctx, open.Owner, nil)
	}
	if d.Due(workflow.Now(ctx)) {
		order, more := d.Plan(view, d.survey(ctx, view), workflow.Now(ctx))
		if verdicts = append(verdicts, more...); order != nil {
			if err := d.carryOut(ctx, order); err != nil {
				return err
			}
		}
	}
	d.tellVerdicts(ctx, verdicts)
	d.describe(ctx)
	return nil
}

// survey learns the GPUs' other names. Without them, a fault that goes by one may start a recovery of its own.
func (d *faultDesk) survey(ctx workflow.Context, view triage.View) (devices []gpu.Device) {
	if !d.NeedsDevices(view) {
		return nil
	}
	var survey gpu.Survey
	if err := execute(ctx, onAgent(d.Node, "List the GPUs", listingPatience), agent.SurveyGPUs).Get(ctx, &survey); err != nil {
		workflow.GetLogger(ctx).Warn("The agent did not list its GPUs", "node", d.Node, "error", err)
	}
	for _, item := range survey.GPUs {
		devices = append(devices, item.Device)
	}
	return devices
}

func (d *faultDesk) carryOut(ctx workflow.Context, order *triage.Order) error {
	if order.OverLimit {
		input := wire.QuarantineInput{Owner: d.self(ctx), Reason: order.Reason()}
		input.Owner.Run += workflow.Now(ctx).String() // it keys the event, and one run may quarantine again after a release
		for _, id := range order.GPUs {
			if address, err := gpu.ParseAddress(id); err == nil {
				input.GPUs = append(input.GPUs, address)
			}
		}
		return execute(ctx, onCluster("Quarantine", 0), cluster.Quarantine, input).Get(ctx, nil)
	}
	id := fmt.Sprintf("recover-%s-%s-%s", d.Node, workflow.Now(ctx).UTC().Format("0102-150405"), order.Rule.Name)
	child := startRecovery(ctx, id, api.Request{Node: d.Node, GPUs: order.GPUs, Method: api.MethodAuto, Reason: order.Reason(), Rule: order.Rule.Name})
	run, err := awaitStart(ctx, child)
	if err != nil {
		// The ID is taken, and the next second gives another.
		workflow.GetLogger(ctx).Warn("A recovery did not start, and is tried again", "node", d.Node, "error", err)
		d.Pending, d.NotBefore = append(d.Pending, order.Faults...), workflow.Now(ctx).Add(time.Second)
		return ctx.Err()
	}
	owner := marks.Owner{Node: d.Node, WorkflowID: id, Run: run}
	d.Open = append(d.Open, triage.Recovery{Owner: owner, Order: order})
	d.watch(ctx, owner, child)
	return nil
}

func (d *faultDesk) watch(ctx workflow.Context, owner marks.Owner, child workflow.Future) {
	onOutcome(ctx, owner, child, heartbeatTimeout, func(o outcome.Outcome) {
		d.ended, d.changed = append(d.ended, endedRecovery{owner.Run, o}), true
	})
}

// rest waits for the next reason to look, unless there can be none.
func (d *faultDesk) rest(ctx workflow.Context) (done bool, err error) {
	if letHandlersRun(ctx); d.changed {
		return false, nil
	}
	now, stirred := workflow.Now(ctx), func() bool { return d.changed || historyIsLong(ctx) }
	switch wake := d.Wake(now); {
	case wake.After(now):
		_, err = awaitFor(ctx, wake.Sub(now), "Look again", stirred)
	case !wake.IsZero():
	case len(d.Open) > 0:
		err = workflow.Await(ctx, stirred)
	default:
		return true, nil
	}
	return false, err
}

func (d *faultDesk) self(ctx workflow.Context) marks.Owner {
	execution := workflow.GetInfo(ctx).WorkflowExecution
	return marks.Owner{Node: d.Node, NodeUID: d.NodeUID, WorkflowID: execution.ID, Run: execution.RunID}
}

func (d *faultDesk) describe(ctx workflow.Context) {
	var pending, open []string
	for _, f := range d.Pending {
		pending = append(pending, f.Text)
	}
	for _, r := range d.Open {
		open = append(open, r.Owner.WorkflowID)
	}
	workflow.SetCurrentDetails(ctx, markdown(fmt.Sprintf("%d open recoveries: %s\n\n%d faults wait: %s", len(open), words.List(open, 3), len(pending), words.List(pending, 5))))
}
