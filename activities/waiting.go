package activities

import (
	"fmt"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
)

// Waiting gives the IDs of the workflows that may be in a quiet wait: the pools, and each marked node's recovery and recorder. It reads only memory.
func Waiting(c *Cluster) (ids []string) {
	for _, name := range c.Policy.Current().PoolNames() {
		ids = append(ids, contract.PoolID(name))
	}
	for name := range c.knownPools.Range {
		ids = append(ids, contract.PoolID(fmt.Sprint(name)))
	}
	for _, node := range c.Kube.Nodes() {
		if record := marks.Read(node); record != nil && record.WorkflowID != "" {
			ids = append(ids, record.WorkflowID, contract.RecorderID(node.Name))
		}
	}
	return ids
}
