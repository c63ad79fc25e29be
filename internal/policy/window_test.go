package policy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNextOpen(t *testing.T) {
	nights := Window{Days: []string{"fri"}, Start: "22:00", End: "06:00", TimeZone: "Europe/Berlin"}
	sunday := Window{Days: []string{"sun"}, Start: "00:00", End: "24:00", TimeZone: "Asia/Tokyo"}
	newYork := func(start, end string) []Window {
		return []Window{{Start: start, End: end, TimeZone: "America/New_York"}}
	}
	// 2026-06-05 is a Friday. New York skips 02:00-03:00 on 2026-03-08, and repeats 01:00-02:00 on 2026-11-01.
	for _, tc := range []struct {
		name      string
		windows   []Window
		now, want string
	}{
		{"no window is always open", nil, "2026-06-05T12:00:00Z", "2026-06-05T12:00:00Z"},
		{"later today", []Window{nights}, "2026-06-05T12:00:00Z", "2026-06-05T22:00:00+02:00"},
		{"open at its start", []Window{nights}, "2026-06-05T22:00:00+02:00", "2026-06-05T22:00:00+02:00"},
		{"open past midnight", []Window{nights}, "2026-06-06T05:59:59+02:00", "2026-06-06T05:59:59+02:00"},
		{"closed at its end", []Window{nights}, "2026-06-06T06:00:00+02:00", "2026-06-12T22:00:00+02:00"},
		{"the soonest of two", []Window{nights, sunday}, "2026-06-06T12:00:00Z", "2026-06-07T00:00:00+09:00"},
		{"a whole day", []Window{sunday}, "2026-06-07T23:59:59+09:00", "2026-06-07T23:59:59+09:00"},
		{"a clock change lies between", newYork("22:00", "23:00"), "2026-03-07T23:30:00-05:00", "2026-03-08T22:00:00-04:00"},
		{"the start is skipped", newYork("02:30", "04:00"), "2026-03-08T01:00:00-05:00", "2026-03-08T03:00:00-04:00"},
		{"the window is skipped", newYork("02:10", "02:50"), "2026-03-08T01:00:00-05:00", "2026-03-09T02:10:00-04:00"},
		{"the window is repeated", newYork("01:10", "01:20"), "2026-11-01T01:30:00-04:00", "2026-11-01T01:10:00-05:00"},
		{"the long night ends by the clock", newYork("22:00", "06:00"), "2026-11-01T05:30:00-05:00", "2026-11-01T05:30:00-05:00"},
		{"the last day of a leap year", newYork("22:00", "23:00"), "2040-12-31T12:00:00-05:00", "2040-12-31T22:00:00-05:00"},
	} {
		now, err := time.Parse(time.RFC3339, tc.now)
		require.NoError(t, err)
		want, err := time.Parse(time.RFC3339, tc.want)
		require.NoError(t, err)
		assert.Equal(t, want.UTC(), NextOpen(tc.windows, now.UTC()), tc.name)
	}
}
