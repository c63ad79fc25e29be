package examples

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/invopop/jsonschema"
	validator "github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

const (
	module          = "github.com/gpu-recovery/gpu-recovery"
	durationPattern = `([0-9]+(\.[0-9]+)?(ms|s|m|h))+`
)

var update = flag.Bool("update", false, "write policy.schema.json from the policy's types")

func TestSchemaFollowsTheTypes(t *testing.T) {
	want := generateSchema(t)
	if *update {
		require.NoError(t, os.WriteFile("policy.schema.json", want, 0o644))
		return
	}
	assert.JSONEq(t, string(want), Schema, "run: go test ./examples -update")
}

func TestExamplesAreValid(t *testing.T) {
	files, err := filepath.Glob("*.yaml")
	require.NoError(t, err)
	handOvers, err := filepath.Glob("hand-over/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, handOvers)
	for _, file := range handOvers {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.NoError(t, checkAgainstSchema(t, data), file)
	}
	require.Subset(t, files, []string{"amd.yaml", "eks.yaml", "intel.yaml", "nvidia.yaml"})
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		p, err := policy.Parse(data)
		require.NoError(t, err, file)
		assert.NotEmpty(t, p.Rules, file)
		assert.NoError(t, checkAgainstSchema(t, data), file)

		canonical, err := p.YAML()
		require.NoError(t, err)
		assert.NoError(t, checkAgainstSchema(t, canonical), "%s in canonical form", file)
	}
}

func TestSchemaAndParserRefuseTheSameMistakes(t *testing.T) {
	for _, file := range []string{
		`pools: [{name: a, selector: a=b, maxConcurent: 1}]`,
		`pools: [{selector: a=b}]`,
		`pools: [{name: a, selector: a=b, maxConcurrent: lots}]`,
		`rules: [{name: a, when: {xid: 79}, methods: [flrr]}]`,
		`rules: [{name: a, when: {xid: 79}, limit: {per: -5m}}]`,
		`rules: [{name: a, when: {xid: rest}}]`,
		`rules: [{name: a, when: {xid: 79, kernel: wedged}}]`,
		`rules: [{name: a, when: {kernel: stuck}}]`,
		`rules: [{name: a, when: {xid: 79, status: "False"}}]`,
		`rules: [{name: a, when: {nodeCondition: A, status: Unknown}, gpus: [all]}]`,
		`defaults: {drain: {timeout: soon}}`,
		`defaults: {mode: dry}`,
		`notifications: [{urlFile: /url, events: [stalls]}]`,
	} {
		assert.Error(t, checkAgainstSchema(t, []byte(file)), file)
		_, err := policy.Parse([]byte(file))
		assert.Error(t, err, file)
	}
}

func checkAgainstSchema(t *testing.T, file []byte) error {
	t.Helper()
	document, err := validator.UnmarshalJSON(strings.NewReader(Schema))
	require.NoError(t, err)
	compiler := validator.NewCompiler()
	require.NoError(t, compiler.AddResource("policy.schema.json", document))
	schema, err := compiler.Compile("policy.schema.json")
	require.NoError(t, err)

	asJSON, err := yaml.YAMLToJSON(file)
	require.NoError(t, err)
	instance, err := validator.UnmarshalJSON(bytes.NewReader(asJSON))
	require.NoError(t, err)
	return schema.Validate(instance)
}

func generateSchema(t *testing.T) []byte {
	t.Helper()
	reflector := jsonschema.Reflector{Anonymous: true, ExpandedStruct: true, Mapper: schemaOfType, CommentMap: comments(t)}
	root := reflector.Reflect(policy.Policy{})
	root.Title, root.Description = "gpu-recovery policy", "Pools, rules and defaults. `gpu-recovery policy validate` checks more than a schema can."
	root.Properties.Set("$schema", &jsonschema.Schema{Type: "string"})

	field := func(definition, key string) *jsonschema.Schema {
		return root.Definitions[definition].Properties.Value(key)
	}
	when := root.Definitions["When"]
	for _, trigger := range []string{"nodeCondition", "deviceTaint", "xid", "kernel", "check", "alert"} {
		when.OneOf = append(when.OneOf, &jsonschema.Schema{Required: []string{trigger}})
	}
	when.DependentRequired = map[string][]string{"status": {"nodeCondition"}, "reason": {"nodeCondition"}, "for": {"alert"}}
	field("When", "status").Type, field("When", "status").Enum = "", []any{policy.StatusTrue, policy.StatusFalse, true, false}
	field("When", "kernel").Enum = enum(gpu.KernelWedged, gpu.KernelSurvivability, gpu.KernelResetFailed, gpu.KernelOffBus).Enum
	field("When", "check").Enum = enum(append(gpu.PeriodicChecks(), gpu.AnyCheck)...).Enum
	field("XidOverride", "action").Enum = enum(policy.XidReset, policy.XidReboot, policy.XidService, policy.XidIgnore).Enum
	field("Notification", "events").Items = enum(contract.NotificationKinds()...)
	field("Validation", "resources").AdditionalProperties = anyOf(&jsonschema.Schema{Type: "number"}, &jsonschema.Schema{Type: "string"})
	field("Drain", "timeout").Pattern = "^(never|" + durationPattern + ")$"
	field("Drain", "waitAtMost").Pattern = field("Drain", "timeout").Pattern
	field("Drain", "maxNotice").Pattern = "^" + durationPattern + "$"
	field("Drain", "stallAfter").Pattern = "^" + durationPattern + "$"
	field("Drain", "gracePeriod").Pattern = "^(-1|-?" + durationPattern + ")$"
	field("Limit", "runs").Minimum = "1"
	field("Breaker", "failures").Minimum = "0"

	data, err := json.MarshalIndent(root, "", "  ")
	require.NoError(t, err)
	return append(data, '\n')
}

// comments become the descriptions that an editor shows.
func comments(t *testing.T) map[string]string {
	t.Helper()
	var reflector jsonschema.Reflector
	for _, dir := range []string{"../api", "../internal/contract", "../internal/policy"} {
		require.NoError(t, reflector.AddGoComments(module+"/examples", dir))
	}
	return reflector.CommentMap
}

func schemaOfType(t reflect.Type) *jsonschema.Schema {
	switch t {
	case reflect.TypeFor[contract.Duration]():
		return matching(durationPattern)
	case reflect.TypeFor[intstr.IntOrString]():
		return anyOf(&jsonschema.Schema{Type: "integer", Minimum: "0"}, matching(`[0-9]+%`))
	case reflect.TypeFor[contract.XidList]():
		xid := anyOf(&jsonschema.Schema{Type: "integer", Minimum: "1"}, matching(`[0-9]+(-[0-9]+)?`), enum(policy.XidReset, policy.XidReboot, policy.XidService))
		return anyOf(xid, &jsonschema.Schema{Type: "array", Items: xid})
	case reflect.TypeFor[contract.ReasonList]():
		return anyOf(&jsonschema.Schema{Type: "string"}, &jsonschema.Schema{Type: "array", Items: &jsonschema.Schema{Type: "string"}})
	case reflect.TypeFor[contract.OffenderAction]():
		return enum("notify", "quarantine")
	case reflect.TypeFor[contract.Action]():
		return enum(contract.ActionRecover, contract.ActionReport, contract.ActionQuarantine)
	case reflect.TypeFor[contract.Mode]():
		return enum(contract.ModeActive, contract.ModeShadow)
	case reflect.TypeFor[policy.Format]():
		return enum(policy.FormatSlack, policy.FormatJSON)
	case reflect.TypeFor[api.Method]():
		return enum(gpu.Methods()...)
	case reflect.TypeFor[api.Scope]():
		return enum(api.ScopeNode, api.ScopeDevice)
	}
	return nil
}

func matching(pattern string) *jsonschema.Schema {
	return &jsonschema.Schema{Type: "string", Pattern: "^" + pattern + "$"}
}

func anyOf(choices ...*jsonschema.Schema) *jsonschema.Schema {
	return &jsonschema.Schema{AnyOf: choices}
}

func enum[S ~string](choices ...S) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "string"}
	for _, choice := range choices {
		schema.Enum = append(schema.Enum, choice)
	}
	return schema
}
