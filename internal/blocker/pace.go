package blocker

import "time"

// Earliest is how long after the start of a wait its nth change may enter a
// workflow's history. A quiet wait is never held back by it. One that changes
// without end gets about 100 entries in 15 minutes, and 850 in a week.
func Earliest(n int) time.Duration {
	return time.Duration(n*n*n) * time.Millisecond
}
