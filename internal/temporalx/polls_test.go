package temporalx

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// polled is a Polls on a virtual clock.
type polled struct {
	Polls
	ctx context.Context
}

func withPolls(t *testing.T, name string, test func(*testing.T, *polled)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			p := &polled{ctx: t.Context()}
			p.Watch("own")
			test(t, p)
		})
	})
}

func activityPoll(queue string) any {
	return &workflowservice.PollActivityTaskQueueRequest{TaskQueue: &taskqueuepb.TaskQueue{Name: queue}}
}

// hold leaves a poll open, as Temporal does with one that it accepts.
func (p *polled) hold(request any) {
	go func() {
		_ = p.Intercept(p.ctx, "", request, nil, nil, func(ctx context.Context, _ string, _, _ any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
			<-ctx.Done()
			return nil
		})
	}()
	time.Sleep(time.Second)
}

func (p *polled) refuse(request any, code codes.Code, times int) {
	for range times {
		_ = p.Intercept(p.ctx, "", request, nil, nil, func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
			return status.Error(code, "the cause")
		})
		time.Sleep(time.Second)
	}
}

func TestReadinessFollowsThePolls(t *testing.T) {
	own := activityPoll("own")
	for _, code := range []codes.Code{codes.ResourceExhausted, codes.PermissionDenied, codes.Unauthenticated, codes.Unavailable} {
		withPolls(t, "refused from the start: "+code.String(), func(t *testing.T, p *polled) {
			assert.Error(t, p.Ready())
			p.refuse(own, code, 1)
			time.Sleep(time.Minute)
			assert.ErrorContains(t, p.Ready(), code.String()+": the cause")
			p.hold(own)
			assert.Error(t, p.Ready(), "a slow refusal could still come")
			time.Sleep(acceptedAgainAfter)
			assert.NoError(t, p.Ready())
		})
	}
	withPolls(t, "one refusal passes, and more do not", func(t *testing.T, p *polled) {
		_ = p.Intercept(p.ctx, "", own, nil, nil, func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return nil })
		p.refuse(own, codes.ResourceExhausted, 1)
		assert.NoError(t, p.Ready())
		p.refuse(own, codes.ResourceExhausted, 1)
		assert.Error(t, p.Ready())
	})
	withPolls(t, "an open poll serves under a limit, but not without a credential", func(t *testing.T, p *polled) {
		p.hold(own)
		assert.NoError(t, p.Ready())
		p.refuse(own, codes.ResourceExhausted, 5)
		assert.NoError(t, p.Ready())
		p.refuse(own, codes.PermissionDenied, 2)
		assert.Error(t, p.Ready())
	})
	withPolls(t, "each kind counts by itself, and other queues do not", func(t *testing.T, p *polled) {
		p.hold(own)
		p.refuse(activityPoll("relayed"), codes.PermissionDenied, 5)
		assert.NoError(t, p.Ready())
		p.refuse(&workflowservice.PollWorkflowTaskQueueRequest{TaskQueue: &taskqueuepb.TaskQueue{Name: "sticky", NormalName: "own"}}, codes.ResourceExhausted, 5)
		assert.Error(t, p.Ready())
	})
}
