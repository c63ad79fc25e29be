package starter

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gpu-recovery/gpu-recovery/api"
)

const followEvery = 500 * time.Millisecond

// follow shows a recovery's progress to its end, and returns an error unless the GPUs recovered.
func (r remote) follow(cmd *cobra.Command, id, run string) error {
	ctx := cmd.Context()
	screen := newScreen(cmd)
	screen.say("Following " + plain(id))
	running, ended := context.WithCancel(ctx)
	defer ended()
	go func() {
		_, _ = r.result(running, id, run) // only a prompt to look again
		ended()
	}()
	for {
		e, err := r.describe(ctx, id, run)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("stopped following. The recovery goes on; to stop it: gpu-recovery cancel %s", plain(id))
		case err != nil:
			screen.show(api.Status{Phase: "Unknown", Message: "Temporal does not answer; still trying", StartedAt: time.Now()})
		case e.WorkflowExecutionInfo == nil:
			return fmt.Errorf("workflow %s is no longer known to Temporal", plain(id))
		case !e.open():
			screen.clear()
			return conclude(cmd, r.status(ctx, e))
		default:
			if status := r.status(ctx, e); ctx.Err() == nil {
				screen.show(status)
			}
		}
		prompt := running.Done()
		if running.Err() != nil {
			prompt = ctx.Done()
		}
		select {
		case <-prompt:
		case <-time.After(followEvery):
		}
	}
}

func conclude(cmd *cobra.Command, status api.Status) error {
	if err := emit(cmd, status, statusText(status, time.Now())); err != nil || status.Phase == api.PhaseRecovered {
		return err
	}
	return fmt.Errorf("not recovered: %s", plain(status.Message))
}

// screen redraws the current state on a terminal, and elsewhere prints it when it changes.
type screen struct {
	out io.Writer
	// terminal is nil when out is not one.
	terminal *os.File
	drawn    int
	last     string
}

func newScreen(cmd *cobra.Command) *screen {
	s := &screen{out: cmd.OutOrStdout()}
	if wantsJSON(cmd) {
		s.out = io.Discard
	}
	if file, ok := s.out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		s.terminal = file
	}
	return s
}

func (s *screen) show(status api.Status) {
	headline := string(status.Phase)
	if status.PodsLeft > 0 {
		headline += fmt.Sprintf(", %d pod(s) left", status.PodsLeft)
	}
	if status.Message != "" {
		headline += ": " + plain(status.Message)
	}
	state := headline + "\n" + blockersText(status.Blockers)
	text := fmt.Sprintf("[%s] %s", elapsed(status, time.Now()), state)
	if s.terminal != nil {
		s.redraw(text)
	} else if state != s.last {
		s.say(strings.TrimSuffix(text, "\n"))
	}
	s.last = state
}

// redraw keeps within the window, since the cursor cannot go back up past its top.
func (s *screen) redraw(text string) {
	width, height, err := term.GetSize(int(s.terminal.Fd()))
	if err != nil || width < 10 || height < 3 {
		width, height = 80, 24
	}
	var rows []string
	for line := range strings.Lines(text) {
		for row := range slices.Chunk([]rune(strings.TrimSuffix(line, "\n")), width-1) {
			rows = append(rows, string(row))
		}
	}
	rows = rows[:min(len(rows), height-2)]
	s.clear()
	s.say(strings.Join(rows, "\n"))
	s.drawn = len(rows)
}

func (s *screen) clear() {
	if s.drawn > 0 {
		_, _ = fmt.Fprintf(s.out, "\x1b[%dA\x1b[J", s.drawn)
	}
	s.drawn = 0
}

func (s *screen) say(line string) { _, _ = fmt.Fprintln(s.out, line) }
