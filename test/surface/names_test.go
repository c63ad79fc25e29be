package surface

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/workflow"
	"sigs.k8s.io/yaml"

	"github.com/gpu-recovery/gpu-recovery/activities"
	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/journal"
	"github.com/gpu-recovery/gpu-recovery/internal/machine"
	"github.com/gpu-recovery/gpu-recovery/internal/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/starter"
	"github.com/gpu-recovery/gpu-recovery/worker"
	"github.com/gpu-recovery/gpu-recovery/workflows"
)

// goNames lists what other modules can import, with the values of constants.
func goNames(t *testing.T) (names []string) {
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}`, "../../...")
	paths, err := list.Output()
	require.NoError(t, err)
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	for path := range strings.Lines(string(paths)) {
		path = strings.TrimSuffix(path, "\n")
		if strings.Contains(strings.TrimPrefix(path, root), "/internal/") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		if ast.FileExports(file) && file.Name.Name != "main" {
			for _, name := range declaredIn(file) {
				names = append(names, "go "+file.Name.Name+"."+name)
			}
		}
	}
	return names
}

func declaredIn(file *ast.File) (names []string) {
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Recv == nil {
				names = append(names, node.Name.Name)
			}
		case *ast.TypeSpec:
			names = append(names, node.Name.Name)
		case *ast.ValueSpec:
			for i, name := range node.Names {
				if names = append(names, name.Name); i < len(node.Values) {
					names[len(names)-1] += " = " + types.ExprString(node.Values[i])
				}
			}
		default:
			return true
		}
		return false
	})
	return names
}

func commandNames() (names []string) {
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		names = append(names, "command "+cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			names = append(names, fmt.Sprintf("command %s --%s", cmd.CommandPath(), f.Name))
			if f.Shorthand != "" {
				names = append(names, fmt.Sprintf("command %s -%s", cmd.CommandPath(), f.Shorthand))
			}
		})
		for _, sub := range cmd.Commands() {
			walk(sub)
		}
	}
	root := starter.Command("")
	root.AddCommand(worker.Commands("")...)
	walk(root)
	return names
}

type workflowNames []string

func (w *workflowNames) RegisterWorkflowWithOptions(_ any, options workflow.RegisterOptions) {
	*w = append(*w, "workflow "+options.Name)
}

// temporalNames has the keys of the agent's activities too, since a worker of another release calls them.
func temporalNames() []string {
	var names workflowNames
	workflows.Register(&names)
	for method := range reflect.TypeFor[*activities.Cluster]().Methods() {
		names = append(names, "activity "+method.Name)
	}
	for method := range reflect.TypeFor[*activities.Node]().Methods() {
		const input = 2 // after the receiver and the context
		if method.Type.NumIn() > input {
			names = append(names, jsonKeys("activity "+method.Name+" input", method.Type.In(input))...)
		}
		names = append(names, jsonKeys("activity "+method.Name+" result", method.Type.Out(0))...)
	}
	for _, value := range []any{api.Request{}, api.Status{}, api.Force{}, api.Plan{}, api.Release{}, api.Released{}, api.PoolStatus{}, api.Rollout{}, api.RolloutStatus{}} {
		names = append(names, jsonKeys(fmt.Sprintf("json %T", value), reflect.TypeOf(value))...)
	}
	return names
}

func fileKeys() (names []string) {
	for name, value := range map[string]any{
		"policy": policy.Policy{}, "agent-config": machine.Config{}, "journal": journal.State{},
		"undo-annotation": marks.Record{}, "quarantine-annotation": marks.Quarantine{},
	} {
		names = append(names, jsonKeys("stored "+name, reflect.TypeOf(value))...)
	}
	return names
}

// jsonKeys lists the path of each value in a type's JSON, with its kind.
func jsonKeys(path string, of reflect.Type) (keys []string) {
	switch kind := of.Kind(); {
	case of.Implements(reflect.TypeFor[json.Marshaler]()) || of.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return []string{path}
	case kind == reflect.Pointer:
		return jsonKeys(path, of.Elem())
	case kind == reflect.Slice:
		return jsonKeys(path+"[]", of.Elem())
	case kind == reflect.Map:
		return jsonKeys(path+".*", of.Elem())
	case kind != reflect.Struct:
		return []string{path + " " + kind.String()}
	}
	for field := range of.Fields() {
		switch key, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case key == "-" || !field.IsExported():
		case key == "" && field.Anonymous:
			keys = append(keys, jsonKeys(path, field.Type)...)
		default:
			keys = append(keys, jsonKeys(path+"."+cmp.Or(key, field.Name), field.Type)...)
		}
	}
	return keys
}

func chartValues(t *testing.T) (names []string) {
	text, err := os.ReadFile("../../deploy/helm/gpu-recovery/values.yaml")
	require.NoError(t, err)
	var values map[string]any
	require.NoError(t, yaml.Unmarshal(text, &values))
	var walk func(path string, values map[string]any)
	walk = func(path string, values map[string]any) {
		for key, value := range values {
			if inner, _ := value.(map[string]any); len(inner) > 0 && key != "resources" {
				walk(path+key+".", inner)
			} else {
				names = append(names, path+key)
			}
		}
	}
	walk("chart ", values)
	return names
}
