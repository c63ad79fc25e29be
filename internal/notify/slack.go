package notify

import (
	"net/url"
	"strings"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/slackutilsx"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/shadow"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// maxSlackBytes is Slack's limit on a block's text.
const maxSlackBytes = 3000

// slackPods is how many of a shadow run's pods a message names.
const slackPods = 20

// isSlackWebhook leaves out Slack's workflow triggers, on the same hosts, which take plain JSON.
func isSlackWebhook(address *url.URL) bool {
	host := strings.ToLower(address.Hostname())
	return (host == "hooks.slack.com" || host == "hooks.slack-gov.com") && strings.HasPrefix(address.Path, "/services/")
}

// slackMessage uses plain-text blocks, because a message quotes names that any tenant can choose.
func slackMessage(e contract.Notification) *slack.WebhookMessage {
	blocks := []slack.Block{slack.NewSectionBlock(plainText(summary(e)), nil, nil)}
	if message := plainText(e.Message); message.Text != "" {
		blocks = append(blocks, slack.NewSectionBlock(message, nil, nil))
	}
	if e.Shadow != nil {
		for _, line := range shadow.Lines(*e.Shadow, slackPods) {
			blocks = append(blocks, slack.NewSectionBlock(plainText(line), nil, nil))
		}
	}
	if lines := contract.WorkLines(e.Work); len(lines) > 0 {
		blocks = append(blocks, slack.NewSectionBlock(plainText(workTitle(e.Kind)), nil, nil))
		for _, line := range lines {
			blocks = append(blocks, slack.NewSectionBlock(plainText(line), nil, nil))
		}
	}
	var where []slack.MixedElement
	if e.Pool != "" {
		where = append(where, plainText("Pool "+e.Pool))
	}
	if e.WorkflowID != "" {
		where = append(where, plainText("Workflow "+e.WorkflowID))
	}
	if len(where) > 0 {
		blocks = append(blocks, slack.NewContextBlock("", where...))
	}
	return &slack.WebhookMessage{Text: plainText(summary(e)).Text, Blocks: &slack.Blocks{BlockSet: blocks}}
}

func workTitle(kind contract.NotificationKind) string {
	if kind == contract.NotifyStalled || kind == contract.NotifyAwaitingApproval || kind == contract.NotifyShadow {
		return "Workloads at stake:"
	}
	return "Workloads that were on the node when its drain began:"
}

func plainText(untrusted string) *slack.TextBlockObject {
	return slack.NewTextBlockObject(slack.PlainTextType, text.Line(slackutilsx.EscapeMessage(untrusted), maxSlackBytes), false, false)
}
