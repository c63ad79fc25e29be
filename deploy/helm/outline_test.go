// Package helm keeps the chart's outline of the policy in step with the policy's schema.
package helm

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpu-recovery/gpu-recovery/examples"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const outlineFile = "gpu-recovery/files/policy-outline.yaml"

var update = flag.Bool("update", false, "write "+outlineFile)

type schema struct {
	Ref        string            `json:"$ref"`
	Defs       map[string]schema `json:"$defs"`
	Properties map[string]schema
	Items      *schema
	Type       any
	Required   []string
	Enum       []any
}

// outline has only what the parser is as strict about as the schema, which would refuse "Reboot" or a list of one without brackets.
func outline(defs map[string]schema, path string, s schema) (lines string) {
	switch {
	case s.Ref != "":
		return outline(defs, path, defs[strings.TrimPrefix(s.Ref, "#/$defs/")])
	case s.Items != nil:
		return outline(defs, path, *s.Items)
	case s.Type == "string" && len(s.Enum) > 0:
		return fmt.Sprintf("%s: {choices: %s}\n", path, quoted(s.Enum))
	case len(s.Properties) > 0:
		keys := slices.Sorted(maps.Keys(s.Properties))
		lines = fmt.Sprintf("%s: {keys: %s, required: %s}\n", path, quoted(keys), quoted(s.Required))
		for _, key := range keys {
			lines += outline(defs, path+"."+key, s.Properties[key])
		}
	}
	return lines
}

func quoted[T any](words []T) string {
	return "[" + strings.Join(text.Map(words, func(word T) string { return strconv.Quote(fmt.Sprint(word)) }), ", ") + "]"
}

func TestTheOutlineFollowsTheSchema(t *testing.T) {
	var root schema
	require.NoError(t, json.Unmarshal([]byte(examples.Schema), &root))
	const command = "`go test ./deploy/helm -update`"
	want := "# Generated from examples/policy.schema.json by " + command + ". DO NOT EDIT.\n" + outline(root.Defs, "policy", root)
	if *update {
		require.NoError(t, os.WriteFile(outlineFile, []byte(want), 0o600))
	}
	got, err := os.ReadFile(outlineFile)
	require.NoError(t, err)
	assert.Equal(t, want, string(got), "run "+command)
}
