package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/fakehost"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// contender recovers a node of its own.
type contender struct {
	node string
	// user is its name in the audit log.
	user string
	// begin starts a recovery, and finish waits until that has ended well.
	begin func() (finish func())
}

// foreignTaint is not the product's own key, which the worker's sweeper would remove.
const foreignTaint = "example.com/gpu-reset"

// compare measures the script, the product and any others in turn, on one cluster.
func compare(t *testing.T, measure func(*lab, contender) float64, others ...func(*lab, string) contender) (ours, theirs float64, more []float64) {
	t.Helper()
	l := newLab(t, testenv.ClusterOptions{Controllers: true, Scheduler: true, Kubelet: true})
	contenders := []contender{l.script("script"), l.product("product")}
	for i, other := range others {
		contenders = append(contenders, other(l, fmt.Sprint("other", i)))
	}
	for _, c := range contenders {
		l.addNode(c.node)
	}
	l.startWorker()
	l.startAgent("product")
	var figures []float64
	for i, c := range contenders {
		if i > 1 {
			time.Sleep(shrunk(3 * settling)) // the product writes its pods' events and its records afterwards
		}
		figures = append(figures, measure(l, c))
		require.Len(t, l.hosts[c.node].Resets(), 1, "the resets of %s", c.node)
	}
	return figures[1], figures[0], figures[2:]
}

// compareTimes takes the medians of several runs, each on new servers. The product's second is at the mercy
// of the machine, and the script's time moves in steps of five seconds.
func compareTimes(t *testing.T, work string, goal float64, measure func(*lab, contender) float64) []figure {
	t.Helper()
	var ours, theirs, limits []float64
	for range shrunk(5) {
		t.Run("run", func(t *testing.T) {
			product, script, bare := compare(t, measure, (*lab).bare)
			ours, theirs, limits = append(ours, product), append(theirs, script), append(limits, bare[0])
		})
	}
	spread := func(values []float64) string {
		return amount(slices.Min(values), "") + " to " + amount(slices.Max(values), "s")
	}
	limit := plain("against the bare loop", median(ours), "s")
	limit.baseline, limit.ratio = amount(median(limits), "s"), fmt.Sprintf("%.2fx", median(ours)/median(limits))
	allowed := 1.25*median(limits) + 0.3
	return []figure{
		timesBetter(fmt.Sprintf("%s, median of %d", work, len(ours)), median(ours), median(theirs), goal, "s"),
		{work: "their range", value: spread(ours), baseline: spread(theirs)},
		limit.judged("1.25x + 0.3 s: "+amount(allowed, "s"), median(ours) <= allowed),
		{work: "its range", baseline: spread(limits)},
	}
}

func (l *lab) product(node string) contender {
	return contender{node, l.User, func() func() {
		run, err := l.startRecovery(node)
		require.NoError(l.t, err)
		return func() { require.NoError(l.t, run.Get(l.ctx, nil)) }
	}}
}

// script is what operators do today: taint, drain, reset, untaint.
func (l *lab) script(node string) contender {
	const user = "operator"
	kubectl := l.kubectl(user)
	return l.steps(node, user,
		kubectl("taint", "node", node, foreignTaint+":NoSchedule"),
		kubectl("drain", node, "--ignore-daemonsets", "--force"),
		l.resetByHand(node),
		kubectl("taint", "node", node, foreignTaint+"-"),
	)
}

func (l *lab) resetByHand(node string) func() error {
	return func() error {
		return os.WriteFile(filepath.Join(l.hosts[node].Root(), "sys/bus/pci/devices", fakehost.GPU0, "reset"), []byte("1"), 0o600)
	}
}

// steps is a contender that takes them in turn.
func (l *lab) steps(node, user string, steps ...func() error) contender {
	return contender{node, user, func() func() {
		var running errgroup.Group
		running.Go(func() error {
			for _, step := range steps {
				if err := step(); err != nil {
					return err
				}
			}
			return nil
		})
		return func() { require.NoError(l.t, running.Wait()) }
	}}
}

// almighty returns the kubeconfig of a user who may do anything.
func (l *lab) almighty(user string) string {
	kubeconfig, err := l.Cluster.UserKubeconfig(user)
	require.NoError(l.t, err)
	require.NoError(l.t, l.Cluster.Grant(l.ctx, user, rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}}))
	return kubeconfig
}

// kubectl returns a maker of such a user's calls.
func (l *lab) kubectl(user string) func(args ...string) func() error {
	program, err := testenv.Tool(l.ctx, "kubectl")
	require.NoError(l.t, err)
	kubeconfig := l.almighty(user)
	kubectl := func(args ...string) func() error {
		return func() error {
			result, err := l.Run(l.ctx, program, append([]string{"--kubeconfig", kubeconfig, "--cache-dir", filepath.Join(l.Dir, "kubectl")}, args...)...)
			if err == nil && result.ExitCode != 0 {
				err = fmt.Errorf("kubectl %v: %s", args, result.Output())
			}
			return err
		}
	}
	require.NoError(l.t, kubectl("get", "nodes")()) // an operator's discovery cache is warm
	return kubectl
}
