package temporalx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// An accepted poll may be silent for a minute and a refusal comes at once, so a poll that has stayed open counts as accepted.
const (
	firstAcceptedAfter = 250 * time.Millisecond
	// acceptedAgainAfter is longer, since a Temporal that refuses may well be slow.
	acceptedAgainAfter = 3 * time.Second
	// refusalsMatterAfter lets a single refusal pass, as from a rate limit or a proxy that ends a long call.
	refusalsMatterAfter = time.Second
)

// Polls tells from a client's own polls whether Temporal serves it, and so costs Temporal no call.
type Polls struct {
	mu                   sync.Mutex
	queue                string
	activities, workflow pollStream
}

// pollStream is the polls of one kind. Temporal limits each kind by itself.
type pollStream struct {
	// open has the beginning of each poll that has not returned.
	open         map[*time.Time]bool
	everAccepted bool
	// refusal is the last of those that have come since a poll was accepted.
	refusal                 *status.Status
	refusedSince, refusedAt time.Time
}

// Watch names the process's own task queue. Its polls of the presence queue say nothing about that.
func (p *Polls) Watch(queue string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = queue
}

// Intercept is a grpc.UnaryClientInterceptor.
func (p *Polls) Intercept(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	var end func(error)
	switch poll := request.(type) {
	case *workflowservice.PollActivityTaskQueueRequest:
		end = p.begin(&p.activities, poll.GetTaskQueue())
	case *workflowservice.PollWorkflowTaskQueueRequest:
		end = p.begin(&p.workflow, poll.GetTaskQueue())
	}
	err := invoke(ctx, method, request, reply, cc, options...)
	if end != nil {
		end(err)
	}
	return err
}

func (p *Polls) begin(s *pollStream, queue *taskqueuepb.TaskQueue) (end func(error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if cmp.Or(queue.GetNormalName(), queue.GetName()) != p.queue {
		return nil
	}
	if s.open == nil {
		s.open = map[*time.Time]bool{}
	}
	began := new(time.Now())
	s.open[began] = true
	return func(err error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		s.acceptOpen()
		delete(s.open, began)
		if err == nil {
			s.accept(*began)
		} else if status.Code(err) != codes.Canceled {
			s.refuse(status.Convert(err))
		}
	}
}

// Ready returns why Temporal does not serve the queue, or nil.
func (p *Polls) Ready() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.activities.open == nil {
		return errNoPollYet
	}
	return cmp.Or(p.activities.problem(), p.workflow.problem())
}

var errNoPollYet = errors.New("no poll has been accepted by Temporal yet")

func (s *pollStream) accept(began time.Time) {
	// A poll from before a credential went bad proves nothing. One that holds a place under a limit does.
	if code := s.refusal.Code(); (code == codes.PermissionDenied || code == codes.Unauthenticated) && began.Before(s.refusedSince) {
		return
	}
	s.everAccepted, s.refusal = true, nil
}

func (s *pollStream) acceptOpen() {
	wait := firstAcceptedAfter
	if s.refusal != nil {
		wait = acceptedAgainAfter
	}
	for began := range s.open {
		if time.Since(*began) >= wait {
			s.accept(*began)
		}
	}
}

func (s *pollStream) refuse(refusal *status.Status) {
	if s.refusedAt = time.Now(); s.refusal == nil {
		s.refusedSince = s.refusedAt
	}
	s.refusal = refusal
}

func (s *pollStream) problem() error {
	s.acceptOpen()
	switch {
	case s.refusal != nil && (!s.everAccepted || s.refusedAt.Sub(s.refusedSince) >= refusalsMatterAfter):
		return fmt.Errorf("polls of Temporal are refused: %s: %s", s.refusal.Code(), s.refusal.Message())
	case s.open != nil && !s.everAccepted:
		return errNoPollYet
	}
	return nil
}
