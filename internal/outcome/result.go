package outcome

import (
	"errors"

	"go.temporal.io/sdk/temporal"
)

// Unpack reads the status that a workflow left in its error, and that error's type.
// It returns the error unchanged when there is none, as after a terminate.
func Unpack(err error, status any) (kind string, _ error) {
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.HasDetails() {
		return failure.Type(), failure.Details(status)
	}
	if canceled, ok := errors.AsType[*temporal.CanceledError](err); ok && canceled.HasDetails() {
		return "", canceled.Details(status)
	}
	return "", err
}
