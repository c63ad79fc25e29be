package starter

import (
	"fmt"
	"math"
	"os"
	"os/user"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/request"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// actionsText is a section on who did what, or "".
func actionsText(actions []api.Action) string {
	return section("Actions", text.Map(actions, actionText))
}

func actionText(a api.Action) string {
	return request.Attributed(a.At.UTC().Format(time.RFC3339)+" "+string(a.Kind), a.Intent)
}

// addReasonFlag gives a command --reason. The intent is filled in and checked before the command connects to anything.
func addReasonFlag(cmd *cobra.Command) *api.Intent {
	var intent api.Intent
	reason := cmd.Flags().String("reason", "", fmt.Sprintf("why; recorded with your user name (at most %d bytes)", api.MaxReasonBytes))
	completeFlag(cmd, "reason")
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		intent, err = checkedIntent(userName(osUser(), os.Getenv("SUDO_USER")), *reason)
		return err
	}
	return &intent
}

func checkedIntent(name, reason string) (api.Intent, error) {
	intent := api.Intent{User: text.Line(name, math.MaxInt), Reason: text.Line(reason, math.MaxInt)}
	switch {
	case len(intent.Reason) > api.MaxReasonBytes:
		return intent, fmt.Errorf("--reason: it is %d bytes; the limit is %d", len(intent.Reason), api.MaxReasonBytes)
	case len(intent.User) > api.MaxUserBytes:
		return intent, fmt.Errorf("your user name, with SUDO_USER, is %d bytes; the limit is %d", len(intent.User), api.MaxUserBytes)
	}
	return intent, nil
}

// osUser goes by the number in a container whose user has no name.
func osUser() string {
	if current, err := user.Current(); err == nil && current.Username != "" {
		return current.Username
	}
	return "uid " + strconv.Itoa(os.Getuid())
}

func userName(account, sudoCaller string) string {
	if sudoCaller == "" || sudoCaller == account {
		return account
	}
	return sudoCaller + " (as " + account + ")"
}

// addAllFlag has a command take either one name or --all.
func addAllFlag(cmd *cobra.Command, what, usage string) *bool {
	all := cmd.Flags().Bool("all", false, usage)
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case *all && len(args) > 0:
			return fmt.Errorf("--all takes no name, and got %.64q; give one or the other", args[0])
		case !*all && len(args) != 1:
			return fmt.Errorf("name one %s, or give --all", what)
		}
		return nil
	}
	return all
}

// warnIfDeferred follows a signal, which Temporal keeps for as long as no worker runs.
func (r remote) warnIfDeferred(cmd *cobra.Command) (noWorker bool) {
	err := r.missingWorker()
	if err != nil {
		cmd.PrintErrf("Warning: %v. This takes effect as soon as one runs.\n", err)
	}
	return err != nil
}
