package starter

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
)

const (
	evidenceMiB = 4
	// evidenceSpare is the part of that which is left for the README and tar's headers.
	evidenceSpare      = 512 << 10
	evidenceRecoveries = 20
)

func evidenceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "evidence NODE", Short: "Write an archive about a node's GPUs, for their vendor",
		Long: fmt.Sprintf("Write an archive about a node's GPUs, for their vendor: identity, the record, attempts, checks, kernel lines,\n"+
			"PCI state and the vendor tool's query. It holds no secret, and no pod's environment or process's command line.\n"+
			"Its size limit is %d MiB, unpacked. Whatever is missing or was cut is listed, here and in its README.txt.", evidenceMiB),
		Example: "  gpu-recovery evidence gpu-7 --file gpu-7.tar.gz",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: completeNodes,
	}
	file := cmd.Flags().String("file", "", "the archive to write (default: NODE-evidence-TIME.tar.gz)")
	cmd.RunE = connected(func(cmd *cobra.Command, r remote, args []string) error {
		node, err := request.NodeName(args[0])
		if err != nil {
			return err
		}
		now := time.Now().UTC()
		if *file == "" {
			*file = node + "-evidence-" + now.Format("20060102-150405") + ".tar.gz"
		}
		if _, err := os.Stat(filepath.Dir(*file)); err != nil {
			return fmt.Errorf("--file: %w", err)
		}
		evidence := r.evidence(cmd.Context(), node)
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		if len(evidence.Files) == 0 {
			return fmt.Errorf("nothing is known of %s: %s", node, strings.Join(evidence.Missing, "; "))
		}
		evidence.Fit(evidenceMiB<<20 - evidenceSpare)
		var missing strings.Builder
		for _, line := range evidence.Missing {
			fmt.Fprintln(&missing, "Missing:", line)
		}
		evidence.Add("README.txt", fmt.Appendf(nil, "Evidence about the GPUs of node %s, collected at %s by gpu-recovery.\nIts size limit is %d MiB.\n%s",
			node, now.Format(time.RFC3339), evidenceMiB, &missing), nil)
		archive, err := pack(node+"-evidence", evidence.Files, now)
		if err == nil {
			err = os.WriteFile(*file, archive, 0o600)
		}
		if err != nil {
			return fmt.Errorf("writing the archive: %w", err)
		}
		return emit(cmd, map[string]any{
			"node": node, "file": *file, "bytes": len(archive), "files": slices.Sorted(maps.Keys(evidence.Files)), "missing": append([]string{}, evidence.Missing...),
		}, fmt.Sprintf("Wrote %s: %d files, %d bytes (the limit is %d MiB)\n%s", *file, len(evidence.Files), len(archive), evidenceMiB, &missing))
	})
	return cmd
}

// evidence takes what it can get. The record and the closed recoveries need no worker.
func (r remote) evidence(ctx context.Context, node string) (evidence gpu.Evidence) {
	var past gpu.Evidence
	var reading sync.WaitGroup
	reading.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, runAndWaitTimeout)
		defer cancel()
		records, err := r.recordsOf(ctx, node)
		addList(&past, "record.json", records, err, "no GPU of the node has a record")
		recoveries, err := r.recoveriesInFull(ctx, node)
		addList(&past, "attempts.json", recoveries, err, "Temporal has no recovery of the node")
	})
	if err := r.runAndWait(ctx, contract.EvidenceWorkflow, "evidence-"+node, node, &evidence); err != nil {
		evidence.Lack("all that the cluster and the agent know", err.Error())
	}
	reading.Wait()
	evidence.Merge(past)
	return evidence
}

func addList[T any](evidence *gpu.Evidence, name string, list []T, err error, whyEmpty string) {
	if err == nil && len(list) == 0 {
		err = errors.New(whyEmpty)
	}
	evidence.AddJSON(name, list, err)
}

// recoveriesInFull leaves out the blockers, which name the owner's workloads and say nothing of the GPU.
func (r remote) recoveriesInFull(ctx context.Context, node string) ([]api.Status, error) {
	found, err := r.list(ctx, filter{node: node, limit: evidenceRecoveries})
	statuses := make([]api.Status, len(found))
	var asking sync.WaitGroup
	for i, e := range found {
		asking.Go(func() {
			statuses[i] = r.status(ctx, e)
			statuses[i].Blockers = []api.Blocker{}
		})
	}
	asking.Wait()
	return statuses, err
}

func pack(dir string, files map[string][]byte, at time.Time) ([]byte, error) {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		// The names come from the node, and the archive is unpacked on someone else's machine.
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%.64q is no name for a file in it", name)
		}
		if err := archive.WriteHeader(&tar.Header{Name: dir + "/" + name, Size: int64(len(files[name])), Mode: 0o644, ModTime: at}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(files[name]); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), zipped.Close())
	return packed.Bytes(), err
}
