package methods

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

func node(name, vendor string, methods ...api.Method) Answer {
	return Answer{Node: name, Survey: gpu.Survey{GPUs: []gpu.SurveyItem{{Device: gpu.Device{Address: "0000:01:00.0", Vendor: vendor}, Methods: methods}}}}
}

func demanded(t *testing.T, rules string) contract.Demands {
	t.Helper()
	p, err := policy.Parse([]byte("rules: [" + rules + "]"))
	require.NoError(t, err)
	return contract.Demands{Rules: DemandsOf(p.Rules), OptedOut: []string{"opted-out"}}
}

func TestJudge(t *testing.T) {
	const reboots = "{name: r, when: {xid: 79}, methods: [reboot]}"
	const fine = "ok [] false every rule has a usable method on the 1 node(s) that answered"
	flr, both := node("flr", "nvidia", api.MethodFLR), node("both", "nvidia", api.MethodFLR, api.MethodReboot)
	busy := node("busy", "nvidia")
	busy.Survey.GPUs[0].Problems = []gpu.Problem{{Warning: true}}

	for name, c := range map[string]struct {
		rules   string
		answers []Answer
		want    []string
	}{
		"a method that no agent allows": {reboots + ", {name: s, when: {xid: 48}, methods: [reboot]}", []Answer{flr},
			[]string{"problem [] true rules r, s would fail: no agent allows or supports reboot"}},
		"a method that some lack": {reboots, []Answer{flr, both}, []string{"problem [flr] false rule r would fail: a GPU cannot be reset by reboot"}},
		"a ladder with a rung to spare": {"{name: r, when: {xid: 79}, methods: [flr, slot]}", []Answer{flr},
			[]string{"warning [] false no agent allows or supports slot, so rule r would go without"}},
		"the vendor's ladder": {"{name: r, when: {xid: 79}}", []Answer{flr, node("vm", "nvidia")},
			[]string{"problem [vm] false rule r would fail: a GPU cannot be reset by any method"}},
		"nodes that do not count": {reboots, []Answer{both, busy, node("opted-out", "nvidia"), {Node: "silent", Failure: "no"}}, []string{fine}},
		"another vendor's nodes": {reboots, []Answer{both, node("amd", "amd", api.MethodFLR)},
			[]string{"ok [] false every rule has a usable method on the 2 node(s) that answered"}},
		"only another vendor's nodes": {reboots, []Answer{node("amd", "amd", api.MethodReboot)},
			[]string{"warning [] false no agent has a GPU of nvidia, which alone has the faults of rule r"}},
		"rules that reset nothing": {"{name: r, when: {xid: 79}, action: quarantine, methods: [slot]}, {name: s, when: {xid: 48}, action: report}", []Answer{flr}, nil},
		"a GPU that is there":      {"{name: r, when: {nodeCondition: Hang}, gpus: ['01:00.0']}", []Answer{flr}, []string{fine}},
		"a GPU that is not": {"{name: r, when: {nodeCondition: Hang}, gpus: ['02:00.0']}", []Answer{flr},
			[]string{"problem [flr] true rule r would fail: the node does not have all of 0000:02:00.0"}},
	} {
		var got []string
		for _, v := range Judge(demanded(t, c.rules), c.answers) {
			got = append(got, fmt.Sprint(v.Level, " ", v.Nodes, " ", v.Nowhere, " ", v.Detail))
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestWithNoAgentOnlyANamedMethodIsAProblem(t *testing.T) {
	demands := demanded(t, "{name: r, when: {xid: 79}, methods: [reboot]}, {name: s, when: {xid: 48}}")

	found := Unanswered(demands, []Answer{{Node: "silent", Failure: "no"}})

	require.Len(t, found, 2)
	assert.Equal(t, []contract.Level{contract.LevelProblem, contract.LevelWarning}, []contract.Level{found[0].Level, found[1].Level})
	assert.Empty(t, Unanswered(demands, []Answer{node("a", "nvidia", api.MethodFLR)}))
}

func TestASampleReachesEveryPartOfTheFleet(t *testing.T) {
	assert.Equal(t, []string{"a1", "b1", "c1"}, Sample([]string{"a1", "a2", "b1", "b2", "c1", "c2"}, 3))
}
