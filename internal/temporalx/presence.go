package temporalx

import (
	"context"
	"errors"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/api"
)

const (
	presentEvery = 2 * time.Second
	goneAfter    = 8 * time.Second
	// presenceDeadline is never reached. Temporal logs a warning for each poll that has less than 10 s.
	presenceDeadline = 15 * time.Second
)

// presenceQueue never has a task. It is sticky, since only such a queue has one partition, which sees every poll.
func presenceQueue() *taskqueuepb.TaskQueue {
	const name = api.TaskQueue + "-presence"
	return &taskqueuepb.TaskQueue{Name: name + "-sticky", Kind: enumspb.TASK_QUEUE_KIND_STICKY, NormalName: name}
}

// Presence tells workers which of them are alive, by their polls. Temporal dates each one, and Temporal Cloud bills none.
type Presence struct {
	Client    client.Client
	Namespace string
	// Identity is this process's alone, and that of its activities.
	Identity string
}

// Announce runs until the context ends.
func (p Presence) Announce(ctx context.Context) {
	for ctx.Err() == nil {
		poll, cancel := context.WithTimeout(ctx, presenceDeadline)
		time.AfterFunc(presentEvery, cancel)
		// A failure shows in `read`.
		_, _ = p.Client.WorkflowService().PollWorkflowTaskQueue(poll, &workflowservice.PollWorkflowTaskQueueRequest{
			Namespace: p.Namespace, TaskQueue: presenceQueue(), Identity: p.Identity,
		})
		<-poll.Done()
	}
}

var errNotListed = errors.New("this worker is not yet among the pollers that Temporal lists")

// read says of each worker that Temporal remembers whether it is alive. Only Temporal's times are compared.
func (p Presence) read(ctx context.Context) (alive map[string]bool, _ error) {
	queue, err := p.Client.WorkflowService().DescribeTaskQueue(ctx, &workflowservice.DescribeTaskQueueRequest{
		Namespace: p.Namespace, TaskQueue: presenceQueue(), TaskQueueType: enumspb.TASK_QUEUE_TYPE_WORKFLOW,
	})
	if err != nil {
		return nil, fmt.Errorf("listing the workers: %w", err)
	}
	var now time.Time
	for _, poller := range queue.GetPollers() {
		if poller.GetIdentity() == p.Identity {
			now = poller.GetLastAccessTime().AsTime()
		}
	}
	if now.IsZero() {
		return nil, errNotListed
	}
	alive = map[string]bool{}
	for _, poller := range queue.GetPollers() {
		alive[poller.GetIdentity()] = now.Sub(poller.GetLastAccessTime().AsTime()) < goneAfter
	}
	return alive, nil
}
