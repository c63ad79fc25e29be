package workflows

import (
	"errors"
	"fmt"
	"strings"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"

	"github.com/gpu-recovery/gpu-recovery/internal/names"
)

func fail(kind, format string, args ...any) error {
	return temporal.NewNonRetryableApplicationError(fmt.Sprintf(format, args...), kind, nil)
}

func badInput(err error) error {
	return fail(names.ErrBadInput, "%s", strings.ReplaceAll(err.Error(), "\n", "; "))
}

// explain strips Temporal's wrapping from an error, and leaves its type and the words meant for the operator.
func explain(err error) (kind, message string) {
	cause, ok := errors.AsType[*temporal.ApplicationError](err)
	switch {
	case !ok:
		return names.ErrOther, err.Error()
	case cause.NonRetryable():
		return cause.Type(), cause.Message()
	}
	return names.ErrOther, cause.Message()
}

func messageOf(err error) string {
	_, message := explain(err)
	return message
}

// plainly is for a workflow's last error, which the Web UI and the temporal CLI show as it is.
func plainly(err error) error {
	if err == nil || temporal.IsCanceledError(err) {
		return err
	}
	kind, message := explain(err)
	return fail(kind, "%s", message)
}

// isSilence reports whether an activity timed out with no word from any worker.
func isSilence(err error) bool {
	timeout, ok := errors.AsType[*temporal.TimeoutError](err)
	if !ok {
		return false
	}
	_, answered := errors.AsType[*temporal.ApplicationError](err)
	return !answered || timeout.TimeoutType() == enumspb.TIMEOUT_TYPE_SCHEDULE_TO_START
}
