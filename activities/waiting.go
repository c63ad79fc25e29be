package activities

import (
	"fmt"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/marks"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/temporalx"
)

// Waiting names the runs that may be in a quiet wait: the pools, and each marked node's recovery and recorder. It reads only memory.
func Waiting(c *Cluster) (runs []temporalx.Run) {
	for _, name := range c.Policy.Current().PoolNames() {
		runs = append(runs, temporalx.Run{WorkflowID: contract.PoolID(name)})
	}
	for name := range c.knownPools.Range {
		runs = append(runs, temporalx.Run{WorkflowID: contract.PoolID(fmt.Sprint(name))})
	}
	for _, node := range c.Kube.Nodes() {
		if record := marks.Read(node); record != nil && record.WorkflowID != "" {
			runs = append(runs, temporalx.Run{WorkflowID: record.WorkflowID, ID: record.Run}, temporalx.Run{WorkflowID: contract.RecorderID(node.Name)})
		}
	}
	return runs
}
