package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/promises"
)

// finishRecord returns a copy of the record, with what can only be read afterwards.
func (f *fleet) finishRecord() promises.Record {
	var open []string
	err := f.insist(func(ctx context.Context) (err error) {
		if open, err = f.stillOpen(ctx, open); err == nil && len(open) > 0 {
			return errors.New("something is still open")
		}
		return err
	})
	require.True(f.t, err == nil || len(open) > 0, "Temporal did not say what is open: %v", err)

	for _, n := range f.nodes {
		f.examineHost(n)
	}
	var record promises.Record
	now := f.revision()
	f.must("catch up with the store", func(context.Context) (err error) {
		f.note(func(r *promises.Record) {
			if record = f.copyOf(*r); f.through < now {
				err = fmt.Errorf("the record is at revision %d of %d", f.through, now)
			}
		})
		return err
	})
	record.Open = append(record.Open, open...)
	f.readAuditLog(&record)
	return record
}

// examineHost records what an agent has left on its host.
func (f *fleet) examineHost(n *node) {
	assert.Len(f.t, n.host.Resets(), n.resetsSeen, "%s began a reset outside any episode", n.name)
	f.note(func(record *promises.Record) {
		assert.NoError(f.t, fs.WalkDir(os.DirFS(n.host.Root()), "var", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && !slices.Contains(record.HostFiles, path) {
				record.HostFiles = append(record.HostFiles, path)
			}
			return err
		}))
	})
}

// stillOpen lists the workflows, but for those that are meant to last, and the pools' slots. On an error it returns what was known.
func (f *fleet) stillOpen(ctx context.Context, known []string) (open []string, _ error) {
	listed, err := f.Client.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{Query: `ExecutionStatus="Running" AND WorkflowType NOT IN ("GPUPool", "GPUFaults", "GPURecord", "GPURecorder")`})
	if err != nil {
		return known, err
	}
	for _, workflow := range listed.GetExecutions() {
		open = append(open, "workflow "+workflow.GetExecution().GetWorkflowId())
	}
	if len(open) > 0 {
		return open, nil
	}
	var pools []api.PoolStatus
	asked, err := f.Client.ExecuteWorkflow(ctx, client.StartWorkflowOptions{TaskQueue: api.TaskQueue}, api.PoolStatusWorkflow, "")
	if err == nil {
		err = asked.Get(ctx, &pools)
	}
	if err != nil {
		return known, err
	}
	for _, pool := range pools {
		for _, node := range slices.Concat(pool.Recovering, pool.Queued) {
			open = append(open, "the pool's place for "+node)
		}
	}
	return open, nil
}

func (f *fleet) readAuditLog(record *promises.Record) {
	requests, err := f.Cluster.Requests(f.User)
	require.NoError(f.t, err)
	for _, request := range requests {
		if slices.Contains([]string{"get", "list", "watch"}, request.Verb) {
			continue
		}
		object := request.Object
		if resource := strings.TrimSuffix(object.Resource+"/"+object.Subresource, "/"); !slices.Contains(record.Written, resource) {
			record.Written = append(record.Written, resource)
		}
		if object.Resource == "pods" && object.Subresource != "status" {
			removal := promises.Removal{Pod: object.Name, Eviction: object.Subresource == "eviction", Code: request.Response.Code, At: request.ReceivedAt}
			_, err := fmt.Sscanf(object.Name, episodeFormat, &removal.Episode)
			assert.NoError(f.t, err, "a worker wrote the pod %q, of no episode", object.Name)
			record.Removals = append(record.Removals, removal)
		}
	}
}

func (f *fleet) copyOf(record promises.Record) (copied promises.Record) {
	text, err := json.Marshal(record)
	require.NoError(f.t, err)
	require.NoError(f.t, json.Unmarshal(text, &copied))
	return copied
}
