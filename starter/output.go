package starter

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// takesCSV is the annotation of a command that has -o csv.
const takesCSV = "csv"

var formats = []string{"text", "wide", "json", "yaml"}

// chooseFormat checks --output. For yaml a command writes JSON, which is converted on its way out.
func chooseFormat(cmd *cobra.Command, output *string) error {
	allowed := formats
	if cmd.Annotations[takesCSV] != "" {
		allowed = append(slices.Clone(formats), "csv")
	}
	if *output = text.Fold(*output); !slices.Contains(allowed, *output) {
		return fmt.Errorf("--output %.64q: want %s or %s", *output, strings.Join(allowed[:len(allowed)-1], ", "), allowed[len(allowed)-1])
	}
	if *output == "yaml" {
		*output = "json"
		cmd.SetOut(&yamlWriter{out: cmd.OutOrStdout()})
	}
	return nil
}

func wantsJSON(cmd *cobra.Command) bool { return cmd.Flag("output").Value.String() == "json" }
func wantsWide(cmd *cobra.Command) bool { return cmd.Flag("output").Value.String() == "wide" }

// emit prints the value as JSON or YAML, or else the text.
func emit(cmd *cobra.Command, value any, text string) error {
	if !wantsJSON(cmd) {
		_, err := io.WriteString(cmd.OutOrStdout(), text)
		return err
	}
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// yamlWriter makes a YAML document of each JSON value, which an encoder writes in one piece. Other text passes as it is.
type yamlWriter struct {
	out       io.Writer
	separator string
}

func (w *yamlWriter) Write(data []byte) (int, error) {
	if !json.Valid(data) {
		return w.out.Write(data)
	}
	document, err := yaml.JSONToYAML(data)
	if err != nil {
		return 0, err
	}
	_, err = io.WriteString(w.out, w.separator+string(document))
	w.separator = "---\n"
	return len(data), err
}
