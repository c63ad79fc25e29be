package hostexec

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func install(t *testing.T, root, name, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o755))
}

func script(t *testing.T, body string) Program {
	t.Helper()
	root := t.TempDir()
	install(t, root, "bin/tool", "#!/bin/sh\n"+body)
	program, ok := Find("tool", root, "/no/driver")
	require.True(t, ok)
	return program
}

func buildCat(t *testing.T, path string) {
	t.Helper()
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-race=false", "-o", path, "./testdata/cat")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	require.NoError(t, build.Run())
}

func TestADriversProgramComesFirstAndGetsItsLibraries(t *testing.T) {
	host := t.TempDir()
	install(t, host, "usr/bin/tool", "#!/bin/sh\necho host")
	install(t, host, "opt/driver/bin/tool", "#!/bin/sh\nprintf %s \"$LD_LIBRARY_PATH\"")
	program, ok := Find("tool", host, "/no/driver", "/opt/driver")
	require.True(t, ok)
	output, err := program.Run(t.Context(), nil)
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(host, "opt/driver/lib64"), output)
}

func TestAProgramOfAnOperatingSystemRunsInsideIt(t *testing.T) {
	root := t.TempDir()
	install(t, root, "etc/os-release", "ID=host")
	buildCat(t, filepath.Join(root, "opt/cat"))
	require.NoError(t, os.Mkdir(filepath.Join(root, "bin"), 0o755))
	require.NoError(t, os.Symlink("/opt/cat", filepath.Join(root, "bin/cat")))

	program, ok := Find("cat", root)
	require.True(t, ok)
	file, err := program.Sees("/etc/os-release")
	require.NoError(t, err)
	output, err := program.Run(t.Context(), nil, file)

	// Without the right to chroot it must not run at all.
	if err != nil {
		assert.ErrorIs(t, err, syscall.EPERM)
	} else {
		assert.Equal(t, "ID=host", output)
	}
}

func TestNothingOutsideTheRootIsFound(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, os.Symlink("../../../../../../bin", filepath.Join(root, "sbin")))
	require.NoError(t, os.Symlink("/usr", filepath.Join(root, "usr")))
	for _, name := range []string{"sh", "/bin/sh", "/../../../../bin/sh"} {
		_, ok := Find(name, root)
		assert.False(t, ok, name)
	}
}

func TestTheAgentsEnvironmentIsNotPassedOn(t *testing.T) {
	t.Setenv("TEMPORAL_API_KEY", "secret")
	output, err := script(t, "env").Run(t.Context(), nil)
	require.NoError(t, err)
	assert.Contains(t, output, "LC_ALL=C")
	assert.NotContains(t, output, "secret")
}

func TestOnlyTheEndOfAFloodIsKept(t *testing.T) {
	output, err := script(t, "head -c 3000000 /dev/zero; printf end; exit 3").Run(t.Context(), nil, "-x")
	assert.EqualError(t, err, "tool -x: exit status 3")
	require.Len(t, output, outputLimit)
	assert.Equal(t, "end", output[outputLimit-3:])
}

func TestTheEndOfTheContextKillsTheProgram(t *testing.T) {
	started := filepath.Join(t.TempDir(), "started")
	require.NoError(t, syscall.Mkfifo(started, 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = os.ReadFile(started)
		cancel()
	}()
	_, err := script(t, ": >"+started+"; sleep 60").Run(ctx, nil)
	assert.ErrorContains(t, err, "killed")
}
