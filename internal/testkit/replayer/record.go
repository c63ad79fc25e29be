package replayer

import (
	"bytes"
	"os"
	"strings"

	"go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/temporalproto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const scrubbed = "scrubbed"

// Scrub removes what a history says of the machine that ran it: the names of
// its processes, their stack traces, and the folder dir.
func Scrub(history *historypb.History, dir string) error {
	return protorange.Range(history.ProtoReflect(), func(path protopath.Values) error {
		last := path.Index(-1)
		field := last.Step.FieldDescriptor()
		if field == nil {
			return nil
		}
		parent := path.Index(-2).Value.Message()
		switch value := last.Value.Interface().(type) {
		case string:
			if namesTheMachine(parent, field) {
				value = scrubbed
			}
			parent.Set(field, protoreflect.ValueOfString(strings.ReplaceAll(value, dir, "/"+scrubbed)))
		case []byte:
			parent.Set(field, protoreflect.ValueOfBytes(bytes.ReplaceAll(value, []byte(dir), []byte("/"+scrubbed))))
		}
		return nil
	})
}

func namesTheMachine(parent protoreflect.Message, field protoreflect.FieldDescriptor) bool {
	if queue, ok := parent.Interface().(*taskqueuepb.TaskQueue); ok {
		return queue.GetKind() == enums.TASK_QUEUE_KIND_STICKY && field.Name() == "name"
	}
	return field.Name() == "identity" || field.Name() == "stack_trace"
}

// Save writes a history in the JSON that the temporal CLI and the Web UI export.
func Save(history *historypb.History, path string) error {
	text, err := temporalproto.CustomJSONMarshalOptions{Indent: " "}.Marshal(history)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}
