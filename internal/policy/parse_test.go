package policy

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// everyKey is in canonical form, and sets each field at least once.
const everyKey = `defaults:
  mode: shadow
  drain:
    scope: device
    timeout: never
    stallAfter: 1m30s
    gracePeriod: "-1"
    disableEviction: false
    deleteEmptyDirData: false
    evictUnmanaged: true
    waitFor: app=trainer
    waitAtMost: 2h
    maxNotice: 5m
    cordon: true
  teamLabels: [team]
  keepNamespaces: []
  pauseLabels: [example.com/profiler]
  clients: [{daemonSet: ops/watcher}, {selector: app=dra, draDriver: true}]
  resetTimeout: 3m
  verifyTimeout: 10m
  validation:
    namespace: checks
    image: example.com/burn:1
    command: [sh, -c]
    args: [' burn; true']
    resources:
      memory: 4Gi
      nvidia.com/gpu: 1
    resourceClaimTemplate: all-gpus
    runtimeClassName: nvidia
    runAsRoot: true
    timeout: 20m
  repeatOffender: {recoveries: 4, per: 240h, action: quarantine}
  handOver:
    after: 10m
    labels: {example.com/replace: "true"}
    annotations: {example.com/why: broken}
    condition: {type: GPUDead, status: "True"}
pools:
  - name: training
    selector: pool=training
    mode: active
    maxConcurrent: 2
    maxUnavailable: 25%
    breaker:
      nodes: 0
      per: 15m
      failures: 0
    windows:
      - days: [mon, sun]
        start: 22:00
        end: 06:00
        timeZone: America/New_York
    handOver: {deleteNode: true}
rules:
  - name: hang
    mode: shadow
    when:
      nodeCondition: GPUHang
      status: "False"
      reason: [Ring*]
    gpus: ['0000:3b:00.0']
    methods: [flr, sbr]
    drain:
      timeout: 1h
    limit:
      runs: 2
      per: 24h
    action: quarantine
    approve: true
    ignoreWindows: true
    fence: false
    message: Reseat the card.
  - name: taint
    when:
      deviceTaint: gpu.nvidia.com/xid
  - name: xids
    when:
      xid: [reset, "74"]
  - name: wedged
    when:
      kernel: wedged
  - name: checks
    when:
      check: any
  - name: slow
    when:
      alert: GPU is slow
      for: 5m
approval:
  methods: [reboot]
  expiry: 12h
xids:
  - xid: 109
    action: ignore
notifications:
  - url: https://example.com/hook
    format: slack
    events: [awaitingApproval]
  - urlFile: /secret/url
`

func mustParse(t *testing.T, file string) *Policy {
	t.Helper()
	p, err := Parse([]byte(file))
	require.NoError(t, err)
	return p
}

func assertSurvivesJSON(t *testing.T, p *Policy) {
	t.Helper()
	data, err := json.Marshal(p)
	require.NoError(t, err)
	var back Policy
	require.NoError(t, json.Unmarshal(data, &back))
	assert.Equal(t, p, &back)
}

func TestEveryKeyIsReadAndWrittenBack(t *testing.T) {
	p := mustParse(t, everyKey)
	file, err := p.YAML()
	require.NoError(t, err)
	assert.YAMLEq(t, everyKey, string(file))
	assertSurvivesJSON(t, p)

	set := map[string]bool{}
	noteFields(reflect.ValueOf(p), set)
	for field, isSet := range set {
		assert.True(t, isSet, "%s has no reader, or everyKey lacks it", field)
	}
}

func noteFields(v reflect.Value, set map[string]bool) {
	switch v.Kind() {
	case reflect.Pointer:
		noteFields(v.Elem(), set)
	case reflect.Slice:
		for _, item := range v.Seq2() {
			noteFields(item, set)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Tag.Get("json") != "" {
				name := v.Type().Name() + "." + field.Name
				set[name] = set[name] || !value.IsZero()
				noteFields(value, set)
			}
		}
	default:
	}
}

func TestAnEmptyFileIsTheEmptyPolicy(t *testing.T) {
	for _, file := range []string{"", "\n", "# nothing yet\n", "---\n", "{}", "rules:\npools: []\n", "\ufeff"} {
		assert.Equal(t, &Policy{}, mustParse(t, file), "%q", file)
	}
}

func TestDefaultsInForce(t *testing.T) {
	runs, per := contract.Limit{}.InForce()
	assert.Equal(t, 3, runs)
	assert.Equal(t, 5*time.Hour, per)
	assert.Equal(t, 24*time.Hour, contract.Approval{}.ExpiryInForce())
	assert.Equal(t, []string{"kube-system"}, contract.Defaults{}.Kept())
	assert.True(t, Notification{}.Wants(contract.NotifyRecovered))

	p := mustParse(t, everyKey)
	runs, per = p.Rules[0].Limit.InForce()
	assert.Equal(t, 2, runs)
	assert.Equal(t, 24*time.Hour, per)
	assert.Equal(t, 12*time.Hour, p.Approval.ExpiryInForce())
	assert.Empty(t, p.Defaults.Kept())
	assert.True(t, p.Notifications[0].Wants(contract.NotifyAwaitingApproval))
	assert.False(t, p.Notifications[0].Wants(contract.NotifyRecovered))
}

func TestTypedFormsComeOutCanonical(t *testing.T) {
	for name, tc := range map[string]struct{ typed, canonical string }{
		"Windows file":   {"\ufeff" + strings.ReplaceAll(everyKey, "\n", "\r\n"), everyKey},
		"stray markers":  {"---\n" + everyKey + "---\n", everyKey},
		"JSON with tabs": {"{\n\t\"$schema\": \"s.json\",\n\t\"approval\": {\n\t\t\"expiry\": \"60m\"\n\t}\n}", `approval: {expiry: 1h}`},
		"shares": {
			`pools: [{name: " Default", maxConcurrent: 2.0, maxUnavailable: 10 %}]`,
			`pools: [{name: default, maxConcurrent: 2, maxUnavailable: 10%}]`,
		},
		"selector": {`pools: [{name: a, selector: "b = 2, a in (y, x)"}]`, `pools: [{name: a, selector: "a in (x,y),b=2"}]`},
		"rule": {
			`rules: [{name: Hang, when: {kernel: OFF_BUS}, gpus: "3B:00.0, 00000000:3b:00.0", methods: FLR, action: Report, approve: Yes, limit: {runs: "2", per: 1H 30M}}]`,
			`rules: [{name: hang, when: {kernel: off-bus}, gpus: ["0000:3b:00.0"], methods: [flr], action: report, approve: true, limit: {runs: 2, per: 90m}}]`,
		},
		"vendor's ladder": {`rules: [{name: a, when: {xid: 79}, methods: [auto]}]`, `rules: [{name: a, when: {xid: [79]}}]`},
		"Xids":            {`rules: [{name: a, when: {xid: [Reset, "079", 144-146]}}]`, `rules: [{name: a, when: {xid: [reset, 79, 144, 145, 146]}}]`},
		"drain":           {`defaults: {drain: {scope: Device, timeout: Never, stallAfter: 300 S}}`, `defaults: {drain: {scope: device, timeout: never, stallAfter: 5m}}`},
		"window": {
			`pools: [{name: default, windows: [{days: [Sat-Mon, tuesday, Tues], start: 10 PM, end: 6:00, timeZone: america/new_york}]}]`,
			`pools: [{name: default, windows: [{days: [mon, tue, sat, sun], start: "22:00", end: "06:00", timeZone: America/New_York}]}]`,
		},
		"events": {`notifications: [{urlFile: /u, events: Breaker Tripped}]`, `notifications: [{urlFile: /u, events: [breakerTripped]}]`},
		"anchors": {
			`rules: [&first {name: a, when: {xid: 1}, limit: {runs: 1}}, {<<: *first, name: b, when: {xid: 2}}]`,
			`rules: [{name: a, when: {xid: 1}, limit: {runs: 1}}, {name: b, when: {xid: 2}, limit: {runs: 1}}]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			file, err := mustParse(t, tc.typed).YAML()
			require.NoError(t, err)
			assert.Equal(t, mustParse(t, tc.canonical), mustParse(t, tc.typed))
			assert.Equal(t, mustParse(t, tc.canonical), mustParse(t, string(file)))
		})
	}
}

func TestEachMistakeIsNamedOnce(t *testing.T) {
	rule := func(rest string) string { return "rules: [{name: hang, when: {xid: 79}, " + rest + "}]" }
	pool := func(rest string) string { return "pools: [{name: default, " + rest + "}]" }
	window := func(fields string) string { return pool("windows: [{" + fields + "}]") }
	for file, want := range map[string]string{
		"rule: []":                     `line 1: unknown key "rule"; the keys here are`,
		"rules: []\nrules: []":         `line 2: the key "rules" is given twice; it is also on line 1`,
		"rules: []\n---\npools: []":    `line 2: a second YAML document`,
		"rules:\n\t- name: a":          `line 2: found character that cannot start any token; use plain spaces, not tabs`,
		"- name: a":                    `want keys with values, not a list`,
		"rules: {name: a}":             `rules: want a list, not keys with values`,
		"rules: [{when: {xid: 1}}]":    `rules[0]: name is required`,
		"rules: [{name: a, when: {}}]": `rules[0] (a).when: give one of`,

		`rules: [{name: "", when: {xid: 1}}]`:                                    `rules[0].name: the name is empty`,
		`rules: [{name: a/b, when: {xid: 1}}]`:                                   `"a/b" is not a name`,
		`rules: [{name: ` + strings.Repeat("a", 64) + `, when: {xid: 1}}]`:       `at most 63`,
		`rules: [{name: a, when: {xid: 1}}, {name: A, when: {xid: 2}}]`:          `rules[1] (A).name: the name "A" is given twice; it is also in rules[0] (a).name`,
		`rules: [{name: a, when: {xid: 1-3}}, {name: b, when: {xid: 2}}]`:        `the trigger xid 2 is given twice`,
		`rules: [{name: a, when: {alert: Hot}}, {name: b, when: {alert: hot}}]`:  `the trigger alert "hot" is given twice`,
		`rules: [{name: a, when: {xid: 1, kernel: wedged}}]`:                     `xid and kernel are given together`,
		`rules: [{name: a, when: {xid: []}}]`:                                    `name at least one Xid`,
		`rules: [{name: a, when: {xid: ignore}}]`:                                `"ignore" is not an Xid`,
		`rules: [{name: a, when: {nodeCondition: GPUHang}}]`:                     `gpus is required`,
		`rules: [{name: a, when: {nodeCondition: Ready}, gpus: all}]`:            `"Ready" is True on every healthy node`,
		`rules: [{name: a, when: {deviceTaint: "example.com/lost:NoSchedule"}}]`: `"example.com/lost:NoSchedule" is not valid`,

		"defaults: {resetTimeout: 5h}":                `defaults.resetTimeout: "5h" is more than the limit of 4h`,
		rule("limit: {per: -5m}"):                     `rules[0] (hang).limit.per: "-5m" must be more than zero`,
		rule("limit: {per: 300}"):                     `"300" is not a duration`,
		rule("limit: {runs: 0}"):                      `limit.runs: "0" is not a whole number from 1`,
		rule("methods: [flr, kick]"):                  `methods[1]: unknown method "kick"`,
		rule("methods: [flr, FLR]"):                   `the method flr is given twice`,
		rule("methods: [flr, reflash]"):               `reflash cannot be mixed`,
		rule("gpus: [0]"):                             `gpus[0]: "0" is an index`,
		rule("gpus: []"):                              `an empty list never means all`,
		rule("gpus: [all, 3b:00.0]"):                  `"all" cannot be mixed`,
		rule("approve: maybe"):                        `"maybe" is neither true nor false`,
		rule("drain: {timeout: Soon}"):                `(hang).drain.timeout: "Soon" is not a duration`,
		rule("drain: {waitFor: a b c}"):               `drain.waitFor: "a b c" is not a label selector`,
		rule("message: " + strings.Repeat("x", 2049)): `the limit is 2048`,

		pool("maxConcurent: 1"):                       `pools[0] (default): unknown key "maxConcurent"`,
		pool("maxConcurrent: 0"):                      `"0" is not a whole number from 1`,
		pool("maxConcurrent: 0.5"):                    `"0.5" is not a whole number`,
		pool("maxConcurrent: 150%"):                   `"150%" is not a whole percentage`,
		pool("breaker: {failures: -1}"):               `breaker.failures: "-1" is not a whole number from 0`,
		pool("selector: a=b"):                         `the default pool takes no selector`,
		"pools: [{name: a}]":                          `selector is required`,
		"pools: [{name: a, selector: ''}]":            `the selector is empty`,
		"pools: [{name: a, selector: a in b}]":        `"a in b" is not a label selector`,
		"pools:\n- name: a\n  selector: !spot\n":      `line 3: pools[0] (a).selector: YAML takes !spot for a tag`,
		"pools: [{name: a, selector: {pool: train}}]": `want a single value`,

		"pools: [{name: a, selector: x=1}, {name: b, selector: x = 1}]": `the selector "x=1" is given twice`,

		window("start: 1:00, end: 2:00"):                               `timeZone is required`,
		window("start: 1:00, end: 2:00, timeZone: Mars/Olympus"):       `"Mars/Olympus" is not a time zone`,
		window("start: 1:00, end: 2:00, timeZone: Local"):              `"Local" is not a time zone`,
		window("start: 25:00, end: 2:00, timeZone: UTC"):               `windows[0].start: "25:00" is not a time of day`,
		window("start: 2:00, end: 02:00, timeZone: UTC"):               `start and end are both 02:00`,
		window("start: 1:00, end: 2:00, timeZone: UTC, days: mon-fry"): `"mon-fry" is not a day`,

		"approval: {methods: [auto]}":                                  `auto is a ladder`,
		"xids: [{xid: 1, action: reset}, {xid: 1, action: ignore}]":    `Xid 1 is given twice`,
		"defaults: {validation: {timeout: 1m}}":                        `image is required`,
		"defaults: {validation: {image: a, resources: {cpu: plenty}}}": `resources.cpu: "plenty" is not a quantity`,
		"notifications: [{events: [stalled]}]":                         `give either url or urlFile`,
		"notifications: [{urlFile: /u, events: [stalls]}]":             `"stalls" is not one of`,
	} {
		_, err := Parse([]byte(file))
		var problems Problems
		if assert.ErrorAs(t, err, &problems, file) {
			assert.Len(t, problems, 1, file)
			assert.ErrorContains(t, err, want, file)
		}
	}
}

func TestAllMistakesComeTogetherInFileOrder(t *testing.T) {
	_, err := Parse([]byte(`
rules:
  - name: hang
    when: {nodeCondition: GPUHang}
    limit: {per: -5m}
pool: []
`))
	var problems Problems
	require.ErrorAs(t, err, &problems)
	var places []string
	for _, p := range problems {
		places = append(places, fmt.Sprint(p.Line, " ", p.Path))
	}
	assert.Equal(t, []string{"3 rules[0] (hang)", "5 rules[0] (hang).limit.per", "6 "}, places)
}

func TestErrorsNeverQuoteAWebhook(t *testing.T) {
	for _, file := range []string{
		"notifications: [{url: hooks.example.com/s3cret}]",
		`notifications: [{url: "https://exa mple.com/s3cret"}]`,
		`notifications: [{urlFile: "https://example.com/s3cret"}]`,
		`notifications: ["https://example.com/s3cret"]`,
		"notifications: https://example.com/s3cret",
		"notifications:\n- url:https://example.com/s3cret",
		"notifications: [{https://example.com/s3cret}]",
	} {
		_, err := Parse([]byte(file))
		require.Error(t, err, file)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestSizeIsBounded(t *testing.T) {
	assert.Equal(t, &Policy{}, mustParse(t, strings.Repeat("#", MaxBytes)))

	var bomb strings.Builder
	bomb.WriteString("a0: &a0 []\n")
	for i := range 40 {
		fmt.Fprintf(&bomb, "a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for file, want := range map[string]string{
		strings.Repeat("#", MaxBytes+1): "limit of 256 KiB",
		bomb.String():                   "with its aliases written out",
		"rules: &self [*self]":          "with its aliases written out",
		"defaults: &self {<<: *self}":   "with its aliases written out",

		"rules: [" + strings.Repeat("x,", 150) + "]": "and 50 more",
	} {
		_, err := Parse([]byte(file))
		assert.ErrorContains(t, err, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(everyKey)
	f.Add(`rules: [&a {name: a, when: {xid: 1-3}}, {<<: *a, name: b}]`)
	f.Add(`{"notifications": [{"urlFile": "/u", "events": []}]}`)
	f.Fuzz(func(t *testing.T, file string) {
		if p, err := Parse([]byte(file)); err == nil {
			assertSurvivesJSON(t, p)
		}
	})
}
