package policycmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

// conversion is what import prints as JSON.
type conversion struct {
	Policy         *policy.Policy    `json:"policy"`
	NotCarriedOver []policy.Omission `json:"notCarriedOver,omitempty"`
}

func importCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE|-",
		Short: "Convert the AMD GPU Operator's remediation ConfigMap into a policy",
		Long: "Convert the AMD GPU Operator's remediation ConfigMap into a policy.\n" +
			"The policy goes to standard output, and what could not be carried over to standard error.",
		Example: "  kubectl get configmap NAME -n kube-amd-gpu -o yaml | gpu-recovery policy import - > policy.yaml",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return convert(cmd, args[0]) },
	}
}

func convert(cmd *cobra.Command, path string) error {
	data, err := ReadFile(cmd, path)
	if err != nil {
		return err
	}
	p, omissions, err := policy.ImportAMD(data)
	if err != nil {
		return fmt.Errorf("cannot import %s:\n%w", DisplayName(path), err)
	}
	if wantsJSON(cmd) {
		return printJSON(cmd, conversion{Policy: p, NotCarriedOver: omissions})
	}
	file, err := p.YAML()
	if err != nil {
		return err
	}
	if _, err := cmd.OutOrStdout().Write(file); err != nil {
		return err
	}
	for _, omission := range omissions {
		cmd.PrintErrln("Not carried over:", omission)
	}
	return nil
}
