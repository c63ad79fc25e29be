# Functions that workflowcheck would flag although their result is the same on every replay.
decls:
  # Flagged for the garbage collector's goroutines, which it reaches through reflect.
  (*encoding/json.Decoder).Decode: false
  encoding/json.Unmarshal: false
  # Its result depends on its text alone.
  k8s.io/apimachinery/pkg/labels.Parse: false
