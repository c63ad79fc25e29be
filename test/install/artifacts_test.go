package install

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
)

func goOutput(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Stderr = repository, t.Output()
	return string(must(cmd.Output())(t))
}

func TestTheReleaseHasOneVersionAndTrueChecksums(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	assert.Contains(t, in.must("gpu-recovery", "version"), version)
	assert.Contains(t, in.must("helm", "template", chart), `image: "gpu-recovery:`+version+`"`)
	in.must("helm", "lint", "--strict", chart)

	var sums []string
	for _, file := range append(must(filepath.Glob(filepath.Join(dist, "*.tar.gz")))(t), chart) {
		sums = append(sums, fmt.Sprintf("%x  %s\n", sha256.Sum256(must(os.ReadFile(file))(t)), filepath.Base(file)))
	}
	assert.Equal(t, strings.Join(sums, ""), string(must(os.ReadFile(filepath.Join(dist, "checksums.txt")))(t)))
}

func TestGoModHasNothingThatGoInstallRefuses(t *testing.T) {
	module := fromJSON[struct{ Replace, Exclude []any }](t, goOutput(t, "mod", "edit", "-json"))
	assert.Empty(t, module.Replace)
	assert.Empty(t, module.Exclude)
}

func TestTheImagesBuildContextHasEveryPackage(t *testing.T) {
	t.Parallel()
	allowed := strings.Split(string(must(os.ReadFile(inRepository(t, ".dockerignore")))(t)), "\n")
	const files = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	needed := strings.Split(strings.TrimSpace(goOutput(t, "list", "-deps", "-f", files, ".")), "\n")
	require.Greater(t, len(needed), 1)
	for _, file := range needed {
		top, _, _ := strings.Cut(must(filepath.Rel(inRepository(t, "."), file))(t), "/")
		require.Contains(t, allowed, "!"+top)
	}
}

func TestComposeIsValidAndStaysOnLoopback(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	type service struct {
		Image   string
		Command []string
		Ports   []struct {
			HostIP string `json:"host_ip"`
		}
	}
	config := in.must("docker-compose", "--file", inRepository(t, "docker-compose.yaml"), "config", "--format", "json")
	services := fromJSON[struct{ Services map[string]service }](t, config).Services

	assert.Contains(t, config, in.Cluster.AdminKubeconfig)
	assert.Equal(t, one[appsv1.StatefulSet](t, render(t), "StatefulSet").Spec.Template.Spec.Containers[0].Image, services["temporal"].Image)
	require.Len(t, services["temporal"].Ports, 2)
	for _, port := range services["temporal"].Ports {
		assert.Equal(t, "127.0.0.1", port.HostIP)
	}
	// With --help a command checks its flags, and does nothing.
	for name, program := range map[string]string{"temporal": "temporal", "retention": "temporal", "worker": "gpu-recovery", "agent": "gpu-recovery"} {
		require.NotEmpty(t, services[name].Command, name)
		in.must(program, append(services[name].Command, "--help")...)
	}
}
