package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
)

type finding struct {
	Check, Level, Detail, Fix string
	Nodes                     []string
}

// doctor returns what is not ok, by check. It must fail just when there is a problem.
func (s *scene) doctor() map[string]string {
	s.t.Helper()
	result := s.cli("doctor", "-o", "json")
	var findings []finding
	require.NoError(s.t, json.Unmarshal([]byte(result.Stdout), &findings), result.Output())
	found, problem := map[string]string{}, false
	for _, f := range findings {
		if f.Level != "ok" {
			assert.NotEmpty(s.t, f.Fix, f.Detail)
			found[f.Check] += fmt.Sprintln(f.Nodes, f.Detail)
			problem = problem || f.Level == "problem"
		}
	}
	assert.Equal(s.t, problem, result.ExitCode != 0)
	return found
}

func TestDoctorPassesAGoodInstallation(t *testing.T) {
	s := newScene(t, setup{})
	s.publishGPUs()

	s.await("a clean report", func() error { return unless(len(s.doctor()) == 0, "%v", s.doctor()) })

	assert.Contains(t, s.cliOK("doctor", s.node.Name), "can reset 2 intel GPU(s) by rebind, flr")
}

func TestDoctorNamesEachTrouble(t *testing.T) {
	s := troubled(t)
	s.await("the bad policy to be read", func() error { return unless(strings.Contains(s.worker.LogTail(50), "poolz"), "it is not in the log") })

	found := s.doctor()

	assert.Contains(t, found["policy"], "poolz")
	assert.Contains(t, found["agent"], "-agentless] no agent answers")
	assert.Equal(t, "["+s.node.Name+"] quarantined\n", found["taints"], "a running recovery's taint is no leftover")
}

func TestDoctorNamesMissingPermissionsAndAMissingWorker(t *testing.T) {
	s := newScene(t, setup{noWorker: true, rules: []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch"}}}})
	assert.Contains(t, s.doctor()["worker"], "no worker polls")

	s.startWorker("")

	s.await("the permissions to be named", func() error {
		found := s.doctor()
		return unless(strings.Contains(found["permissions"], "patch nodes, delete pods, create pods/eviction"), "%v", found)
	})
}

func TestDoctorFindsATaintThatItsRunHasLeft(t *testing.T) {
	s := newScene(t, setup{})
	s.hangReset().terminate()

	assert.Contains(t, s.doctor()["taints"], "marked by a run that has closed")
}
