// Command demo shows one recovery on a real Temporal and a real Kubernetes
// control plane. It exits 0 only if it saw every step happen.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	keep := flag.Bool("keep", false, "keep everything running afterwards, until Ctrl-C")
	flag.Parse()
	if err := run(*keep); err != nil {
		fmt.Fprintln(os.Stderr, "\ndemo:", err)
		os.Exit(1)
	}
}

func run(keep bool) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	dir, err := os.MkdirTemp("", "gpu-recovery-demo-")
	if err != nil {
		return err
	}

	d := &demo{narrator: newNarrator(os.Stdout), dir: dir}
	err = d.play(ctx, keep)
	d.close()

	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w\nThe logs are in %s", err, dir)
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	d.heading("Cleaned up")
	if err != nil {
		return context.Cause(ctx)
	}
	return nil
}
