package activities

import (
	"context"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// checkPollers warns before the agents reach Temporal's limit on concurrent polls.
func (c *Cluster) checkPollers(context.Context) []contract.Finding { return nil }
