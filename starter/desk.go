package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/api/serviceerror"

	"github.com/gpu-recovery/gpu-recovery/internal/await"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// deskReturns outlasts the time that a busy worker takes to run the desk again, once Temporal has forgotten it.
const deskReturns = 8 * time.Second

var errOldWorker = errors.New("the workers are older than this command")

// ask puts a question to a worker with read access alone. If none has a desk, it calls older, which may be nil.
func (r remote) ask(ctx context.Context, query string, question contract.Question, value any, older func() error) error {
	err := r.askDesk(ctx, query, question, value)
	if !lacksDesk(err) {
		return err
	}
	if err := r.missingWorker(); err != nil {
		return err
	}
	tooOld := errOldWorker
	if older != nil {
		err := older()
		if !isDenied(err) {
			return err
		}
		tooOld = fmt.Errorf("%w, and asking them needs write access to Temporal", errOldWorker)
	}
	// The desk may be about to return, and during an upgrade the next query may reach a newer worker.
	for began := time.Now(); lacksDesk(err); err = r.askDesk(ctx, query, question, value) {
		if time.Since(began) > deskReturns || await.Sleep(ctx, deskReturns/32) != nil {
			return cmp.Or(ctx.Err(), tooOld)
		}
	}
	return err
}

// needDesk returns errOldWorker unless a worker is of a release that has the desk, and what came with it.
func (r remote) needDesk(ctx context.Context) error {
	return r.ask(ctx, contract.QueryPing, contract.Question{}, &struct{}{}, nil)
}

func (r remote) askDesk(ctx context.Context, query string, question contract.Question, value any) error {
	return r.viaWorker(ctx, func(ctx context.Context) error { return temporalx.AskDesk(ctx, r, query, question, value) })
}

func lacksDesk(err error) bool {
	_, missing := errors.AsType[*serviceerror.NotFound](err)
	return missing || temporalx.IsUnanswerable(err)
}

func isDenied(err error) bool {
	_, denied := errors.AsType[*serviceerror.PermissionDenied](err)
	return denied
}
