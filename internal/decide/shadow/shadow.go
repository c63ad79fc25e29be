// Package shadow words what a shadow run would have done, for lists, the report and notifications.
package shadow

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/decide/blocker"
	"github.com/gpu-recovery/gpu-recovery/internal/gpu"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// briefPods, briefBlockers and briefBytes keep a memo within a few KiB.
const briefPods, briefBlockers, briefBytes = 20, 4, 200

// maxBlockerLines keeps a message within the 50 blocks that Slack takes.
const maxBlockerLines = 15

// Brief is the part that lists show.
func Brief(s api.Shadow) *api.Shadow {
	s.Why, s.Pause, s.Stop, s.Warnings = text.Line(s.Why, briefBytes), nil, nil, nil
	s.Evict, s.Blockers = s.Evict[:min(len(s.Evict), briefPods)], slices.Clone(s.Blockers[:min(len(s.Blockers), briefBlockers)])
	for i, b := range s.Blockers {
		s.Blockers[i] = api.Blocker{Kind: b.Kind, Name: text.Line(b.Name, briefBytes), Reason: text.Line(b.Reason, briefBytes)}
	}
	return &s
}

// Summary is one clause that begins with "would", or "" while the outcome is not known.
func Summary(s api.Shadow) string {
	var deeds []string
	if s.Evictions > 0 {
		deeds = append(deeds, "evict "+pods(s, 2))
	}
	switch s.Outcome {
	case api.WouldReset, api.WouldBlock:
		deeds = append(deeds, "reset")
	case api.WouldQuarantine:
		deeds = append(deeds, "quarantine")
	case api.WouldFail:
		deeds = []string{"fail"}
	default:
		return ""
	}
	summary := "would " + strings.Join(deeds, ", then ")
	if len(s.Blockers) > 0 {
		summary += "; blocked by " + text.List(text.Map(s.Blockers, func(b api.Blocker) string { return string(b.Kind) + " " + text.Line(b.Name, 60) }), 2)
	}
	return summary
}

// Lines words each deed, and names at most that many pods. Tenants choose some of the text, so it is not to be trusted.
func Lines(s api.Shadow, maxPods int) (lines []string) {
	add := func(deed, what string) {
		if what != "" {
			lines = append(lines, "Would "+deed+" "+what)
		}
	}
	if s.Fence {
		add("fence", "the node")
	}
	for i, b := range s.Blockers {
		if i == maxBlockerLines {
			add("be blocked by", fmt.Sprint(len(s.Blockers)-i, " more"))
			break
		}
		add("be blocked by", blocker.Describe(b))
	}
	if s.Evictions > 0 {
		add("evict", pods(s, maxPods))
	}
	add("lose for good:", text.List(text.Map(s.Warnings, func(l api.Loss) string { return l.Pod + " (" + l.Reason + ")" }), maxPods))
	add("pause", strings.Join(s.Pause, ", "))
	add("stop and bring back", strings.Join(s.Stop, ", "))
	switch s.Outcome {
	case api.WouldQuarantine:
		add("quarantine the node:", s.Why)
	case api.WouldFail:
		add("fail:", s.Why)
	default:
		add("reset by", strings.Join(gpu.Strings(s.Methods), ", then "))
	}
	return lines
}

func pods(s api.Shadow, limit int) string { return text.ListOf(s.Evict, s.Evictions, limit) }

// Kinds are the notifications that the recovery would have sent.
func Kinds(s api.Shadow) (kinds []contract.NotificationKind) {
	switch s.Outcome {
	case api.WouldFail:
		return []contract.NotificationKind{contract.NotifyFailed}
	case api.WouldQuarantine:
		kinds = append(kinds, contract.NotifyQuarantined)
	default:
		kinds = append(kinds, contract.NotifyRecovered)
	}
	for _, b := range s.Blockers {
		switch b.Kind {
		case api.BlockerApproval:
			kinds = append(kinds, contract.NotifyAwaitingApproval)
		case api.BlockerPool, api.BlockerRecovery: // nobody is told of a wait for a turn
		default:
			kinds = append(kinds, contract.NotifyStalled)
		}
	}
	return kinds
}
