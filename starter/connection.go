package starter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/contrib/envconfig"
)

// addConnectionFlags has each flag set its variable as it is parsed. That gives the temporal CLI's
// precedence (flag, variable, profile) to whatever connects: a command, the worker, the agent, completion.
func addConnectionFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.Func("address", "Temporal's `HOST:PORT` (default: TEMPORAL_ADDRESS, the profile's, or localhost:7233)", func(address string) error {
		if address = strings.TrimSpace(address); address == "" || strings.HasPrefix(strings.ToLower(address), "http") && strings.Contains(address, "://") {
			return errors.New("want HOST:PORT")
		}
		return os.Setenv("TEMPORAL_ADDRESS", address)
	})
	flags.Func("profile", "`NAME` of a profile in the temporal CLI's configuration (default: TEMPORAL_PROFILE, or default)", func(name string) error {
		name = strings.TrimSpace(name)
		if err := checkProfile(name); err != nil {
			return err
		}
		return os.Setenv("TEMPORAL_PROFILE", name)
	})
	completeFlag(root, "address")
	_ = root.RegisterFlagCompletionFunc("profile", func(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
		names, _ := profiles()
		return names, cobra.ShellCompDirectiveNoFileComp
	})
}

func checkProfile(name string) error {
	names, err := profiles()
	if err != nil || slices.Contains(names, name) {
		return err
	}
	file := cmp.Or(os.Getenv("TEMPORAL_CONFIG_FILE"), envconfig.DefaultConfigFilePath())
	return fmt.Errorf("there is no such profile in %s, which has %s", file, cmp.Or(strings.Join(names, ", "), "none"))
}

func profiles() ([]string, error) {
	config, err := envconfig.LoadClientConfig(envconfig.LoadClientConfigOptions{})
	return slices.Sorted(maps.Keys(config.Profiles)), err
}
