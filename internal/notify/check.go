package notify

import "github.com/gpu-recovery/gpu-recovery/internal/policy"

// Check returns what would keep the target's address from being read. It sends nothing.
func Check(target policy.Notification) error {
	_, err := addressOf(target)
	return err
}
