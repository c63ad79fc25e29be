package surface

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/types"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/workflow"
	"sigs.k8s.io/yaml"

	"github.com/gpu-recovery/gpu-recovery/activities"
	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/node/journal"
	"github.com/gpu-recovery/gpu-recovery/internal/node/machine"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/starter"
	"github.com/gpu-recovery/gpu-recovery/worker"
	"github.com/gpu-recovery/gpu-recovery/workflows"
)

// goNames lists what other modules can import, with the values of constants.
func goNames(t *testing.T) (names []string) {
	for path, file := range sources(t) {
		if strings.Contains(path, "/internal/") {
			continue
		}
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

// workflowNames lists each workflow with the keys of its inputs, which include the state that it carries over to a new run.
type workflowNames []string

func (w *workflowNames) RegisterWorkflowWithOptions(function any, options workflow.RegisterOptions) {
	*w = append(*w, "workflow "+options.Name)
	*w = append(*w, signatureKeys("workflow "+options.Name, reflect.TypeOf(function), 1)...)
}

// signatureKeys lists the keys of a function's result, and of its arguments from the given one on.
func signatureKeys(path string, function reflect.Type, first int) (keys []string) {
	for i := first; i < function.NumIn(); i++ {
		keys = append(keys, jsonKeys(path+" input", function.In(i))...)
	}
	return append(keys, jsonKeys(path+" result", function.Out(0))...)
}

// temporalNames lists what running workflows, and workers and agents of another release, depend on.
func temporalNames() []string {
	var list workflowNames
	workflows.Register(&list)
	for _, receiver := range []reflect.Type{reflect.TypeFor[*activities.Cluster](), reflect.TypeFor[*activities.Node]()} {
		for method := range receiver.Methods() {
			const input = 2 // after the receiver and the context
			list = append(list, "activity "+method.Name)
			list = append(list, signatureKeys("activity "+method.Name, method.Type, input)...)
		}
	}
	for signal, payload := range map[string]any{
		contract.SignalProgress: contract.Progress{}, contract.SignalSlot: contract.PoolAnswer{}, contract.SignalJoin: contract.Ticket{}, contract.SignalStall: contract.Ticket{},
		contract.SignalLeave: contract.Departure{}, contract.SignalFault: contract.Fault{},
	} {
		list = append(list, jsonKeys("signal "+signal, reflect.TypeOf(payload))...)
	}
	list = append(list, "signal "+contract.SignalLook, "query "+contract.QueryFaultState, "query "+contract.QueryPoolState, "memo "+contract.MemoSummary,
		"queue "+contract.NodeQueue("NODE"), "id "+contract.GuardID("NODE"), "id "+contract.FaultsID("NODE"), "id "+contract.PoolID("POOL"))
	for _, kind := range []string{
		api.ErrorBadInput, api.ErrorRefused, api.ErrorForbidden, api.ErrorNodeGone, api.ErrorTaintLost, api.ErrorAgentAbsent,
		api.ErrorApprovalExpired, api.ErrorDrainTimeout, api.ErrorQuarantined, api.ErrorNeedsRepair, api.ErrorHalted, api.ErrorFailed,
	} {
		list = append(list, "error "+kind)
	}
	for _, value := range []any{api.Request{}, api.Status{}, api.Force{}, api.Plan{}, api.Release{}, api.Released{}, api.PoolStatus{}, api.Rollout{}, api.RolloutStatus{}} {
		list = append(list, jsonKeys(fmt.Sprintf("json %T", value), reflect.TypeOf(value))...)
	}
	return list
}

func fileKeys() (names []string) {
	for name, value := range map[string]any{
		"policy": policy.Policy{}, "agent-config": machine.Config{}, "journal": journal.State{},
		"undo-annotation": contract.UndoRecord{}, "quarantine-annotation": contract.Quarantine{},
	} {
		names = append(names, jsonKeys("stored "+name, reflect.TypeOf(value))...)
	}
	return names
}

// jsonKeys lists the path of each value in a type's JSON, with its kind.
func jsonKeys(path string, of reflect.Type, within ...reflect.Type) (keys []string) {
	switch kind := of.Kind(); {
	case of.Implements(reflect.TypeFor[json.Marshaler]()) || of.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return []string{path}
	case kind == reflect.Interface:
		return nil // an error
	case kind == reflect.Pointer:
		return jsonKeys(path, of.Elem(), within...)
	case kind == reflect.Slice:
		return jsonKeys(path+"[]", of.Elem(), within...)
	case kind == reflect.Map:
		return jsonKeys(path+".*", of.Elem(), within...)
	case kind != reflect.Struct:
		return []string{path + " " + kind.String()}
	case slices.Contains(within, of):
		return []string{path + " recursive"}
	}
	within = append(slices.Clone(within), of)
	for field := range of.Fields() {
		switch key, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case key == "-" || !field.IsExported():
		case key == "" && field.Anonymous:
			keys = append(keys, jsonKeys(path, field.Type, within...)...)
		default:
			keys = append(keys, jsonKeys(path+"."+cmp.Or(key, field.Name), field.Type, within...)...)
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
