// Package request checks a recovery's input and puts it in canonical form.
package request

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const maxInputBytes = 64 << 10

var jsonKinds = map[reflect.Kind]string{
	reflect.String: "a string", reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.Slice: "a list", reflect.Struct: "an object",
}

// Decode reads a workflow's JSON input, and refuses an unknown key by name.
func Decode(input []byte, into any) error {
	if len(input) == 0 {
		return errors.New("the input is missing: it must be one JSON object")
	}
	if len(input) > maxInputBytes {
		return fmt.Errorf("the input is %d bytes; the limit is %d", len(input), maxInputBytes)
	}
	decoder := json.NewDecoder(bytes.NewReader(input))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return fmt.Errorf("the input must be one JSON object, not a JSON %s", wrong.Value)
		}
		return fmt.Errorf("%s: got a JSON %s, want %s", wrong.Field, wrong.Value, jsonKinds[wrong.Type.Kind()])
	}
	if err != nil {
		return errors.New(text.Line(strings.Replace(err.Error(), "json: unknown field", "unknown key", 1), 256))
	}
	return nil
}

// Clean returns the request in canonical form, or every error in it.
func Clean(r api.Request) (api.Request, error) {
	node, nodeErr := NodeName(r.Node)
	gpus, gpusErr := gpu.ParseIDs(r.GPUs)
	method, methodErr := gpu.ParseMethod(r.Method)
	_, drainErr := ResolveDrain(r.Drain)
	r.Node, r.GPUs, r.Method, r.Reason = node, gpus, method, text.Line(r.Reason, api.MaxReasonBytes)
	return r, errors.Join(nodeErr, keyed("gpus", gpusErr), keyed("method", methodErr), drainErr)
}

// NodeName returns a node's name as Kubernetes has it. It also takes kubectl's "node/NAME".
func NodeName(raw string) (string, error) {
	name := strings.TrimPrefix(text.Fold(raw), "node/")
	if name == "" {
		return "", errors.New("node: a name is required")
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("node: %.64q is not a valid node name", raw)
	}
	return name, nil
}

func keyed(key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", key, err)
}

// Summary is a clean request's one line in the Web UI. It has none of the free text, which would be read as markup.
func Summary(r api.Request) string {
	return text.Line(fmt.Sprintf("Recover %s on %s (%s)", text.List(r.GPUs, 2), r.Node, r.Method), 180)
}
