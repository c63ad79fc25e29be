package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gpu-recovery/gpu-recovery/internal/testkit/testenv"
)

// beyondTheNamespace are the calls that a credential for one namespace may not make.
var beyondTheNamespace = regexp.MustCompile(`grpc\.health|OperatorService|/(GetClusterInfo|ListNamespaces|GetSearchAttributes)$`)

func TestAllWorksWithinOneNamespaceAndRefusedPollsShow(t *testing.T) {
	s := newScene(t, setup{noWorker: true, noAgent: true})
	relay, err := testenv.StartSkew(s.Temporal.Address, 0)
	require.NoError(t, err)
	t.Cleanup(relay.Close)
	denied := status.Error(codes.PermissionDenied, "Request unauthorized.")
	relay.Refuse(beyondTheNamespace, denied)
	link, err := testenv.StartLink(relay.Address)
	require.NoError(t, err)
	t.Cleanup(link.Close)
	s.Settings = []string{"TEMPORAL_POLLER_LIMIT=11"}
	s.worker, err = s.StartWorkerVia(s.ctx, testenv.Route{Temporal: link.Address})
	require.NoError(t, err)
	s.agent, err = s.StartAgentVia(s.ctx, link.Address, s.node.Name, s.host.Root())
	require.NoError(t, err)
	awaitBoth := func(says string) {
		for _, daemon := range []*testenv.Daemon{s.worker, s.agent} {
			s.await(daemon.Name+" to say "+says, func() error {
				page, err := testenv.Get(s.ctx, daemon.URL+"/readyz")
				return unless(strings.HasPrefix(page, says) && (err == nil) == (says == "ok"), "it says %q: %v", page, err)
			})
		}
	}
	assert.Contains(t, s.doctor()["pollers"], "1 agent(s) and 1 worker(s) keep 9 polls open")

	relay.Refuse(regexp.MustCompile(`/PollActivityTaskQueue$`), status.Error(codes.ResourceExhausted, "too many"))
	link.Cut() // or the open polls would last their minute
	link.Mend()
	awaitBoth("polls of Temporal are refused: ResourceExhausted: too many")

	relay.Refuse(beyondTheNamespace, denied)
	awaitBoth("ok")
	s.start().assertRecovers()
}
