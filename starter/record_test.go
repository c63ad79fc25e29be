package starter

import (
	"encoding/csv"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
)

func TestCSVCellsStayText(t *testing.T) {
	for name, want := range map[string]string{
		"=1+1": "'=1+1", "\t@SUM(A1)": "'@SUM(A1)", "+1": "'+1", "-1": "'-1", "0000:00:01.0": "'0000:00:01.0", "1e5": "'1e5", "mar-1": "'mar-1", "TRUE": "'TRUE",
		"a;=1": "a;'=1", "a,\"b\"\n=1": `a,"b" =1`, "gpu-7": "gpu-7", "marvin-1": "marvin-1",
	} {
		var out strings.Builder
		require.NoError(t, writeReportCSV(&out, api.Report{ByCause: []api.Tally{{Name: name, Recoveries: 2}}}))
		rows, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
		require.NoError(t, err)
		assert.Contains(t, rows, []string{"cause", want, "", "", "recoveries", "2"})
	}
}

func TestSinceIsReadAsPeopleTypeIt(t *testing.T) {
	for _, raw := range []string{"168h", "168H", " 7d ", "7 D", "167h 60m"} {
		span, err := parseSpan(raw)
		require.NoError(t, err, raw)
		assert.Equal(t, 168*time.Hour, span, raw)
	}
}

func TestHistoryAndReportRefuseBadInputBeforeTheyConnect(t *testing.T) {
	t.Setenv("TEMPORAL_ADDRESS", "127.0.0.1:0")
	for args, want := range map[string]string{
		"history":                      "name a node",
		"history --gpu 3B:00.0":        "history NODE --gpu 0000:3b:00.0",
		"history n --gpu all":          "not one GPU's",
		"history n --gpu 0":            "not one GPU's",
		"history n --gpu 0000:3b:00.9": "not one GPU's",
		"history n -o csv":             "want text, wide, json or yaml",
		"report -o xml":                "csv",
		"report --since 0s":            "--since",
		"report --since -1h":           "--since",
		"report --since NaNd":          "--since",
		"report --since 99999d":        "--since",
	} {
		cmd := Command("test")
		cmd.SetArgs(strings.Fields(args))
		cmd.SetOut(io.Discard)
		assert.ErrorContains(t, cmd.Execute(), want, args)
	}
}

func TestAChartScalesItsBarsAndSaysWhatItLeavesOut(t *testing.T) {
	tallies := []api.Tally{{Name: "most", Recoveries: 100}, {Name: "half", Recoveries: 50}}
	for range rowsShown {
		tallies = append(tallies, api.Tally{Name: "rare", Recoveries: 1})
	}

	lines := strings.Split(tallyChart("CAUSE", tallies), "\n")

	for i, bar := range []int{0, barWidth, barWidth / 2, 1} {
		assert.Equal(t, bar, strings.Count(lines[i], "█"), lines[i])
	}
	assert.Contains(t, lines[rowsShown+1], "and 2 more")
}
