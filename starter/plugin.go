package starter

import (
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// AsPlugin fits the root command to the names under which kubectl runs a plugin and its completion. argv is os.Args.
func AsPlugin(root *cobra.Command, argv []string) {
	switch strings.TrimSuffix(filepath.Base(argv[0]), ".exe") {
	case "kubectl_complete-gpu_recovery":
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, argv[1:]...))
	case "kubectl-gpu_recovery":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl gpu-recovery"}
		root.CompletionOptions.HiddenDefaultCmd = true // kubectl's own completion serves it
		renameInExamples(root)
	}
}

func renameInExamples(cmd *cobra.Command) {
	cmd.Example = strings.ReplaceAll(cmd.Example, " gpu-recovery ", " kubectl gpu-recovery ")
	for _, child := range cmd.Commands() {
		renameInExamples(child)
	}
}
