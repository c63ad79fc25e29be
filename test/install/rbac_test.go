package install

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/features"
	featurestesting "k8s.io/client-go/features/testing"

	"github.com/gpu-recovery/gpu-recovery/internal/cluster/kube"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

const withValidation = "--set=policy.defaults.validation.image=check"

// grant is one verb on one resource, in a namespace or, with none, everywhere.
type grant struct{ verb, group, resource, namespace string }

func (g grant) String() string {
	if g.namespace == "" {
		return g.verb + " " + g.resource
	}
	return g.verb + " " + g.resource + " in its own"
}

func grantsOf(t *testing.T, m manifest) (grants []grant) {
	t.Helper()
	for _, object := range m {
		if kind := object.GetKind(); kind == "Role" || kind == "ClusterRole" {
			for _, rule := range one[rbacv1.Role](t, manifest{object}, kind).Rules {
				require.Len(t, rule.APIGroups, 1)
				for _, resource := range rule.Resources {
					for _, verb := range rule.Verbs {
						grants = append(grants, grant{verb, rule.APIGroups[0], resource, object.GetNamespace()})
					}
				}
			}
		}
	}
	return grants
}

// userWith makes a user who has just these grants, and returns its kubeconfig.
func (in *installation) userWith(name string, grants []grant) string {
	in.t.Helper()
	rules := map[string][]rbacv1.PolicyRule{}
	for _, g := range grants {
		rules[g.namespace] = append(rules[g.namespace], rbacv1.PolicyRule{APIGroups: []string{g.group}, Resources: []string{g.resource}, Verbs: []string{g.verb}})
	}
	subject := rbacv1.Subject{Kind: rbacv1.UserKind, Name: name}
	require.NoError(in.t, in.Cluster.Grant(in.ctx, name, rules[""][0], rules[""][1:]...))
	delete(rules, "")
	for namespace, rules := range rules {
		meta := metav1.ObjectMeta{Namespace: namespace, Name: name}
		must(testenv.Create(in.ctx, in.Cluster, &rbacv1.Role{ObjectMeta: meta, Rules: rules}))(in.t)
		must(testenv.Create(in.ctx, in.Cluster, &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name}, Subjects: []rbacv1.Subject{subject}}))(in.t)
		require.NoError(in.t, in.Cluster.AwaitRule(in.ctx, name, namespace, rules[0]))
	}
	return must(in.Cluster.UserKubeconfig(name))(in.t)
}

// The end-to-end tests show that the chart's rules are enough. This shows that none is spare.
func TestEachVerbOfEachRuleIsNeeded(t *testing.T) {
	t.Parallel()
	// Informers list first wherever the API server cannot stream a list, as in Kubernetes 1.33.
	featurestesting.SetFeatureDuringTest(t, features.WatchListClient, false)
	in := newInstallation(t)
	grants := grantsOf(t, must(testenv.RenderChart(in.ctx, in.release, in.Name, withValidation))(t))
	var names []string
	for _, g := range grants {
		names = append(names, g.String())
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(behaviours)), names, "each grant has a behaviour that needs it")

	for i, g := range grants {
		t.Run(g.String(), func(t *testing.T) {
			in := *in
			in.t = t
			behave := behaviours[g.String()]
			require.NoError(t, behave(in.newSubject(in.Kubeconfig)), "as the chart's service account")

			subject := in.newSubject(in.userWith(fmt.Sprint(in.Name, "-lacks-", i), slices.Delete(slices.Clone(grants), i, i+1)))
			if g.verb == "watch" {
				assert.ErrorIs(t, behave(subject), errPolled)
			} else {
				assert.ErrorContains(t, behave(subject), "cannot "+g.verb+` resource "`+g.resource+`"`)
			}
		})
	}
}

func TestDoctorAsksForWhatTheChartGrants(t *testing.T) {
	t.Parallel()
	var asked []grant
	for _, need := range slices.Concat(kube.Needs(), []kube.Need{kube.DeviceRuleNeed(), kube.GatewayNeed()}, kube.ValidationNeeds("gpu-recovery")) {
		for _, verb := range need.Verbs {
			asked = append(asked, grant{verb, need.Group, need.Resource, need.Namespace})
		}
	}
	assert.ElementsMatch(t, asked, grantsOf(t, render(t, withValidation)))
}

func TestJobsAreGrantedOnlyWhereThePolicyValidates(t *testing.T) {
	t.Parallel()
	namespaces := func(flags ...string) (found []string) {
		for _, g := range grantsOf(t, render(t, flags...)) {
			if g.resource == "jobs" && g.verb == "create" {
				found = append(found, g.namespace)
			}
		}
		return found
	}
	assert.Empty(t, namespaces())
	assert.Equal(t, []string{"checks"}, namespaces("--set-literal", "policy=defaults: {validation: {image: check, namespace: checks}}"))
}

func TestAHandOverIsGrantedJustWhatDoctorAsksFor(t *testing.T) {
	t.Parallel()
	usual := grantsOf(t, render(t))
	for text, more := range map[string]int{
		"defaults: {handOver: {labels: {a: b}, deleteNode: 'false'}}":                                  0,
		"defaults: {handOver: {condition: {type: Dead}}}":                                              1,
		"pools: [{name: a, selector: a}, {name: b, selector: b, handOver: {deleteNode: 'Yes'}}]":       1,
		"pools: [{name: default, handOver: {deleteNode: true, condition: {type: D, status: 'True'}}}]": 2,
	} {
		asked := slices.Clone(usual)
		for _, need := range kube.HandOverNeeds(must(policy.Parse([]byte(text)))(t).HandOvers()...) {
			asked = append(asked, grant{need.Verbs[0], need.Group, need.Resource, need.Namespace})
		}
		assert.Len(t, asked, len(usual)+more, text)
		assert.ElementsMatch(t, asked, grantsOf(t, render(t, "--set-literal", "policy="+text)), text)
	}
}
