package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/gpu-recovery/gpu-recovery/internal/wire"
)

// notificationPatience is how long a notification is still worth reading.
const notificationPatience = time.Hour

// deliverNotification is a workflow of its own, so that it outlives its recovery and never holds it up.
func deliverNotification(ctx workflow.Context, delivery wire.Delivery) error {
	options := onCluster("Send the notification", notificationPatience)
	options.RetryPolicy.InitialInterval, options.RetryPolicy.MaximumInterval = 2*time.Second, 5*time.Minute
	return plainly(execute(ctx, options, cluster.Notify, delivery).Get(ctx, nil))
}
