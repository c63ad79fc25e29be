// Command gpu-recovery returns a faulty GPU in a Kubernetes cluster to work.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/gpu-recovery/gpu-recovery/starter"
	"github.com/gpu-recovery/gpu-recovery/worker"
)

// version is set by the linker. Without that, `go install` knows the module's.
var version string

func main() {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = info.Main.Version
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	root := starter.Command(version)
	root.AddCommand(worker.Commands(version)...)
	starter.AsPlugin(root, os.Args)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}
