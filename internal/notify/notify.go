// Package notify tells Slack or a JSON webhook of an event.
package notify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/shadow"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
)

const (
	// Timeout bounds one Send.
	Timeout         = 10 * time.Second
	maxURLFileBytes = 8 << 10
)

// client follows no redirect: most turn the POST into a GET, whose success would hide that nothing was sent.
var client = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// Send makes one attempt to deliver an event. Its error names the target's host, and no more of the URL.
func Send(ctx context.Context, target policy.Notification, e contract.Notification) error {
	address, err := addressOf(target)
	if err != nil {
		return err
	}
	var message any = payload{Notification: e, Summary: summary(e)}
	if formatOf(target, address) == policy.FormatSlack {
		message = slackMessage(e)
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	err = post(ctx, address.String(), message)
	if quotesURL, ok := errors.AsType[*url.Error](err); ok {
		err = quotesURL.Err
	}
	if err != nil {
		return fmt.Errorf("notifying %s: %w", address.Host, err)
	}
	return nil
}

// addressOf reads a URL's file each time, so that a rotated Secret needs no restart.
func addressOf(target policy.Notification) (*url.URL, error) {
	if target.URLFile == "" {
		return policy.ParseWebhookURL(target.URL)
	}
	file, err := os.Open(target.URLFile)
	if err != nil {
		return nil, fmt.Errorf("urlFile: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxURLFileBytes))
	if err != nil {
		return nil, fmt.Errorf("urlFile: %w", err)
	}
	address, err := policy.ParseWebhookURL(string(text))
	if err != nil {
		return nil, fmt.Errorf("urlFile %s: %w", target.URLFile, err)
	}
	return address, nil
}

func formatOf(target policy.Notification, address *url.URL) policy.Format {
	if isSlackWebhook(address) {
		return cmp.Or(target.Format, policy.FormatSlack)
	}
	return cmp.Or(target.Format, policy.FormatJSON)
}

// summary says in one line what happened.
func summary(e contract.Notification) string {
	switch e.Kind {
	case contract.NotifyStalled:
		return "The GPU recovery of node " + e.Node + " is stalled"
	case contract.NotifyAwaitingApproval:
		return "The GPU recovery of node " + e.Node + " awaits approval"
	case contract.NotifyQuarantined:
		return "Node " + e.Node + " is quarantined"
	case contract.NotifyRecovered:
		return "Node " + e.Node + " has recovered"
	case contract.NotifyFailed:
		return "The GPU recovery of node " + e.Node + " has failed"
	case contract.NotifyRepeatOffender:
		return "A GPU of node " + e.Node + " keeps needing recovery"
	case contract.NotifyHandedOver:
		return "Node " + e.Node + " is handed over for repair"
	case contract.NotifyShadow:
		return "Shadow mode, nothing was changed: a GPU recovery of node " + e.Node + " " + shadow.Summary(*cmp.Or(e.Shadow, &api.Shadow{}))
	case contract.NotifyBreakerTripped:
		return "The breaker has paused pool " + e.Pool
	}
	return string(e.Kind)
}
