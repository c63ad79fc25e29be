package policy

import (
	"regexp"
	"slices"
)

// RedactedURL stands for a notification's URL. It is valid in a policy, and leads nowhere.
const RedactedURL = "https://redacted.invalid/"

// Redacted returns a copy without the notifications' URLs, which are secrets.
func (p *Policy) Redacted() *Policy {
	redacted := *p
	redacted.Notifications = slices.Clone(p.Notifications)
	for i, n := range redacted.Notifications {
		if n.URL != "" {
			redacted.Notifications[i].URL = RedactedURL
		}
	}
	return &redacted
}

// quoted is a value as a problem quotes it, and urlLike what a URL has even without its scheme.
var quoted, urlLike = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`), regexp.MustCompile(`[/?@]`)

// RedactProblem hides the values in a problem's text that may be a URL in the wrong place.
func RedactProblem(problem string) string {
	return quoted.ReplaceAllStringFunc(problem, func(value string) string {
		if urlLike.MatchString(value) {
			return "(redacted)"
		}
		return value
	})
}
