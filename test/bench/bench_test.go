// Package bench measures the product on real servers, beside the kubectl script that it replaces.
// A missed goal is printed, and fails nothing. The pods here start and stop at once, so the
// ratios show the drainer's own overhead.
package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	selected = flag.String("rows", "", `the rows to measure, with commas between them, or "all"`)
	direct   = flag.Bool("direct", false, "has the agents that run in this process poll Temporal itself, and not the gateway")
	shrink   = flag.Int("shrink", 1, "divides sizes and times, to try a row out; the goals then mean nothing")
)

var rows = []struct {
	name    string
	measure func(*testing.T) []figure
}{
	{"full-node", fullNode},
	{"budget-opens", budgetOpens},
	{"replicas", replicas},
	{"blocked", blocked},
	{"billed", billed},
	{"empty-node", emptyNode},
	{"fence", fence},
	{"rollout", rolloutOfGangs},
	{"many-nodes", manyNodes},
	{"big-cluster", bigCluster},
	{"long-memory", longMemory},
	{"idle-agent", idleAgent},
	{"agents", manyAgents},
}

func TestRows(t *testing.T) {
	if *selected == "" {
		t.Skip("give -rows to measure")
	}
	names, known := strings.Split(*selected, ","), []string{"all"}
	for _, row := range rows {
		known = append(known, row.name)
	}
	require.Subset(t, known, names)

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nROW\tWORK\tFIGURE\tBASELINE\tRATIO\tGOAL\t")
	for _, row := range rows {
		if slices.Contains(names, "all") || slices.Contains(names, row.name) {
			t.Run(row.name, func(t *testing.T) {
				for _, f := range row.measure(t) {
					fmt.Fprintln(table, strings.Join([]string{row.name, f.work, f.value, f.baseline, f.ratio, f.goal, f.verdict}, "\t"))
				}
			})
		}
	}
	require.NoError(t, table.Flush())
}

func shrunk[N int | time.Duration](full N) N { return max(1, full/N(*shrink)) }
