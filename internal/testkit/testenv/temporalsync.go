package testenv

import "context"

// SkipDiskSync restarts a Persistent server so that it does not wait for the disk.
// Its database still survives a kill, though not a loss of power.
func (t *Temporal) SkipDiskSync(ctx context.Context) error {
	if t.production != nil {
		return nil // its PostgreSQL never waits
	}
	t.Server.argv = append(t.Server.argv, "--sqlite-pragma=journal_mode=wal", "--sqlite-pragma=synchronous=off")
	return t.Server.Restart(ctx)
}
