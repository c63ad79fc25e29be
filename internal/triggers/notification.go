package triggers

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/triage"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

const (
	maxProblemsShown = 5
	// maxPerNode leaves room in the node's inbox for what other requests bring.
	maxPerNode = triage.MaxInbox / 2
)

// notification is what is left of a request's alerts once those without a rule are dropped, and repeats merged.
type notification struct {
	fleet Fleet
	// ruled has the names that a rule matches, in lower case.
	ruled map[string]bool

	byNode map[string][]contract.Fault
	places map[alertKey]int

	alerts, passed int
	bad, unmanaged problems
}

type alertKey struct{ node, name, gpu string }

// problems keeps the first few, and counts all.
type problems struct {
	count int
	first []string
}

func (p *problems) add(index int, name string, err error) {
	if p.count++; p.count <= maxProblemsShown {
		p.first = append(p.first, fmt.Sprintf("alerts[%d] (%s): %v", index, name, err))
	}
}

func (p *problems) String() string { return text.ListOf(p.first, p.count, maxProblemsShown) }

// readNotification holds one alert in memory at a time.
func readNotification(body io.Reader, p *policy.Policy, fleet Fleet) (*notification, error) {
	n := &notification{fleet: fleet, ruled: map[string]bool{}, byNode: map[string][]contract.Fault{}, places: map[alertKey]int{}}
	for _, rule := range p.Rules {
		n.ruled[text.Fold(rule.When.Alert)] = rule.When.Alert != ""
	}
	decoder, missing := json.NewDecoder(body), errNoAlerts
	if err := expect(decoder, '{'); err != nil {
		return nil, err
	}
	for decoder.More() {
		key, err := decoder.Token()
		if name, _ := key.(string); strings.EqualFold(name, "alerts") {
			missing, err = nil, n.readAlerts(decoder)
		} else if err == nil {
			err = decoder.Decode(new(json.RawMessage))
		}
		if err != nil {
			return nil, err
		}
	}
	if err := expect(decoder, '}'); err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.Join(errors.New("something follows its end"), err)
	}
	return n, missing
}

var errNoAlerts = errors.New(`it has no list "alerts"`)

func expect(decoder *json.Decoder, want json.Delim) error {
	token, err := decoder.Token()
	if err == nil && token != want {
		return errNoAlerts
	}
	return err
}

func (n *notification) readAlerts(decoder *json.Decoder) error {
	if err := expect(decoder, '['); err != nil {
		return err
	}
	for a := new(alert); decoder.More(); n.alerts++ {
		*a = alert{}
		if err := decoder.Decode(a); err != nil {
			return err
		}
		if n.ruled[text.Fold(a.Labels.Name)] {
			n.take(*a)
		}
	}
	return expect(decoder, ']')
}

func (n *notification) take(a alert) {
	node, f, err := a.fault(n.fleet)
	if err == nil {
		err = n.merge(node, f)
	}
	switch {
	case errors.Is(err, errUnmanaged):
		n.unmanaged.add(n.alerts, f.Trigger.Alert, err)
	case err != nil:
		n.bad.add(n.alerts, f.Trigger.Alert, err)
	default:
		n.passed++
	}
}

// merge keeps one alert of a name for each GPU, which fires as long as any of them does.
func (n *notification) merge(node string, f contract.Fault) error {
	key := alertKey{node, f.Trigger.Alert, f.GPU}
	if i, repeat := n.places[key]; repeat {
		if kept := &n.byNode[node][i]; kept.Resolved && !f.Resolved || kept.Resolved == f.Resolved && f.At.After(kept.At) {
			*kept = f
		}
		return nil
	}
	if len(n.byNode[node]) == maxPerNode {
		return fmt.Errorf("node %s has more than %d different alerts", node, maxPerNode)
	}
	n.places[key], n.byNode[node] = len(n.byNode[node]), append(n.byNode[node], f)
	return nil
}
