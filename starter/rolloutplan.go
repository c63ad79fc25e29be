package starter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/api/serviceerror"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

func (r remote) planRollout(cmd *cobra.Command, input api.Rollout) error {
	var plan api.RolloutPlan
	inWorkflow := func() error {
		return r.runAndWait(cmd.Context(), api.RolloutPlanWorkflow, "rollout-plan", input, &plan)
	}
	err := r.ask(cmd.Context(), contract.QueryRolloutPlan, contract.Question{Rollout: input}, &plan, inWorkflow)
	if _, slow := errors.AsType[*serviceerror.DeadlineExceeded](err); slow {
		err = inWorkflow() // a large fleet's plan may take longer than a query may
	}
	if err != nil {
		return err
	}
	return emit(cmd, plan, rolloutPlanText(plan, time.Now()))
}

func rolloutPlanText(p api.RolloutPlan, now time.Time) string {
	steps, number := [][]string{{"POOL", "STEP", "NODES", "GPUS", "INTERRUPTS"}}, map[string]int{}
	for _, step := range p.Steps {
		number[step.Pool]++
		interrupts := strings.Join(step.Workloads, ", ")
		if unnamed := step.Interruptions - len(step.Workloads); unnamed > 0 && interrupts != "" {
			interrupts += fmt.Sprintf(" and %d more", unnamed)
		} else if unnamed > 0 {
			interrupts = fmt.Sprintf("%d workload(s)", unnamed)
		}
		steps = append(steps, []string{step.Pool, strconv.Itoa(number[step.Pool]), text.List(step.Nodes, 16), strconv.Itoa(step.GPUs), cmp.Or(interrupts, "nothing")})
	}
	out := table(steps...)
	if len(p.Workloads) > 0 {
		out += "\n" + rolloutWorkloadsText(p.Workloads, now)
	}
	if unlisted := p.TotalWorkloads - len(p.Workloads); unlisted > 0 {
		out += fmt.Sprintf("and %d more\n", unlisted)
	}
	return out + fmt.Sprintf("\n%d node(s) in %d step(s): %d interruption(s) of %d workload(s), on %d GPU(s).\n"+
		"Nothing was changed. A rollout chooses each step anew, by where the pods are then.\n", p.Nodes, len(p.Steps), p.Interruptions, p.TotalWorkloads, p.GPUs)
}

func rolloutWorkloadsText(workloads []api.RolloutWorkload, now time.Time) string {
	rows := [][]string{{"WORKLOAD", "TEAM", "GPUS", "NODES", "HAS RUN", "INTERRUPTIONS"}}
	for _, w := range workloads {
		team := text.Map(slices.Sorted(maps.Keys(w.Team)), func(key string) string { return key + "=" + w.Team[key] })
		rows = append(rows, []string{
			w.Kind + " " + w.Namespace + "/" + w.Name, strings.Join(team, ","), strconv.Itoa(w.GPUs), strconv.Itoa(w.Nodes),
			elapsed(api.Status{StartedAt: cmp.Or(w.Since, now)}, now), strconv.Itoa(w.Interruptions),
		})
	}
	return table(rows...)
}
