package policy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

func readDefaults(v value) (d contract.Defaults) {
	v.fields(keys{
		"mode":           into(&d.Mode, readMode),
		"drain":          into(&d.Drain, readDrain),
		"keepNamespaces": func(v value) { d.KeepNamespaces = append([]string{}, each(v.words(), readNamespace)...) },
		"pauseLabels":    func(v value) { d.PauseLabels = each(v.words(), readQualifiedName) },
		"teamLabels":     func(v value) { d.TeamLabels = each(v.words(), readQualifiedName) },
		"clients":        func(v value) { d.Clients = each(v.items(), readClient) },
		"resetTimeout":   into(&d.ResetTimeout, readResetTimeout),
		"verifyTimeout":  into(&d.VerifyTimeout, value.duration),
		"validation":     intoPointer(&d.Validation, readValidation),
		"repeatOffender": into(&d.RepeatOffender, readRepeatOffender),
		"handOver":       intoPointer(&d.HandOver, readHandOver),
	})
	return d
}

func readResetTimeout(v value) contract.Duration {
	timeout := v.duration()
	if time.Duration(timeout) <= gpu.MaxResetTimeout {
		return timeout
	}
	return scalar(v, func(raw string) (contract.Duration, error) {
		return 0, fmt.Errorf("%.64q is more than the limit of %s", raw, text.Duration(gpu.MaxResetTimeout))
	})
}

func readValidation(v value) (job contract.Validation) {
	v.fields(keys{
		"namespace":             into(&job.Namespace, readNamespace),
		"image":                 into(&job.Image, value.token),
		"command":               func(v value) { job.Command = each(v.items(), value.verbatim) },
		"args":                  func(v value) { job.Args = each(v.items(), value.verbatim) },
		"resources":             into(&job.Resources, readResources),
		"resourceClaimTemplate": into(&job.ResourceClaimTemplate, readObjectName),
		"runtimeClassName":      into(&job.RuntimeClassName, readObjectName),
		"timeout":               into(&job.Timeout, value.duration),
		"runAsRoot":             into(&job.RunAsRoot, value.boolean),
	}, "image")
	return job
}

func readResources(v value) map[string]intstr.IntOrString {
	entries := v.entries()
	if len(entries) == 0 {
		return nil
	}
	limits := map[string]intstr.IntOrString{}
	for _, e := range entries {
		limits[readQualifiedName(e.key)] = scalar(e.value, parseQuantity)
	}
	return limits
}

// hugeQuantity is kept from Kubernetes' parser, whose time grows with the number's value.
var hugeQuantity = regexp.MustCompile(`[eE][-+]?\d{3}|.{64}`)

func parseQuantity(text string) (intstr.IntOrString, error) {
	if !hugeQuantity.MatchString(text) {
		if quantity, err := resource.ParseQuantity(text); err == nil && quantity.Sign() >= 0 {
			return intstr.Parse(text), nil
		}
	}
	return intstr.IntOrString{}, fmt.Errorf("%.64q is not a quantity such as 1, 500m or 4Gi", text)
}

func readNamespace(v value) string     { return v.kubernetesName(validation.IsDNS1123Label) }
func readObjectName(v value) string    { return v.kubernetesName(validation.IsDNS1123Subdomain) }
func readQualifiedName(v value) string { return v.kubernetesName(validation.IsQualifiedName) }

func readClient(v value) (c contract.DeclaredClient) {
	given := v.fields(keys{
		"daemonSet": func(v value) { c.DaemonSet = scalar(v, parseDaemonSet) },
		"selector":  func(v value) { c.Selector = scalar(v, parseClientSelector) },
		"draDriver": into(&c.DRADriver, value.boolean),
	})
	if slices.Contains(given, "daemonSet") == slices.Contains(given, "selector") {
		v.failf("give either daemonSet or selector")
	}
	return c
}

func parseDaemonSet(text string) (string, error) {
	namespace, name, _ := strings.Cut(text, "/")
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%.128q is not NAMESPACE/NAME, such as monitoring/gpu-exporter", text)
	}
	return text, nil
}

func parseClientSelector(text string) (string, error) {
	if strings.TrimSpace(text) == "" {
		return "", errors.New("the selector is empty, and would stop every DaemonSet")
	}
	return parseSelector(text)
}
