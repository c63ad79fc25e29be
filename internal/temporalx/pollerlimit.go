package temporalx

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// PollerLimitSetting tells the worker what no call of Temporal's does: how many polls of one kind its namespace may have open.
const PollerLimitSetting = "TEMPORAL_POLLER_LIMIT"

// WorkerPolls is how many polls of each kind a worker keeps open. An agent keeps one, for activities.
const WorkerPolls = 8

const (
	// frontendPollerLimit is the default of frontend.namespaceCount, which each frontend applies to each method.
	frontendPollerLimit = 1200
	cloudPollerLimit    = 20000
)

var cloudAddress = regexp.MustCompile(`(?i)\.(tmprl\.cloud|api\.temporal\.io)\.?(:\d+)?$`)

// PollerLimit is the limit that the setting gives, or else the default of the Temporal at the configured address.
func PollerLimit() (int, error) {
	if setting := strings.TrimSpace(os.Getenv(PollerLimitSetting)); setting != "" {
		limit, err := strconv.Atoi(setting)
		if err != nil || limit < 1 {
			return 0, fmt.Errorf("%s is %q: want a whole number above 0, such as 6000", PollerLimitSetting, setting)
		}
		return limit, nil
	}
	// The address is there even if a credential is in mid-rotation.
	if profile, _ := loadProfile(); cloudAddress.MatchString(profile.Address) {
		return cloudPollerLimit, nil
	}
	return frontendPollerLimit, nil
}
