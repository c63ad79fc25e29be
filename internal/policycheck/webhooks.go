package policycheck

import (
	"fmt"
	"os"

	"github.com/gpu-recovery/gpu-recovery/internal/contract"
	"github.com/gpu-recovery/gpu-recovery/internal/notify"
	"github.com/gpu-recovery/gpu-recovery/internal/policy"
	"github.com/gpu-recovery/gpu-recovery/internal/text"
)

// webhooks never quotes what a file holds, and sends nothing.
func webhooks(p *policy.Policy) (findings []contract.Finding) {
	files := 0
	for _, target := range p.Notifications {
		if target.URLFile == "" {
			continue
		}
		files++
		if err := checkURLFile(target); err != nil {
			findings = append(findings, contract.Finding{
				Check: contract.CheckWebhooks, Level: contract.LevelProblem, Detail: "on the worker, " + text.Line(err.Error(), 600),
				Fix: "Mount a Secret with the URL there. In the chart, worker.notificationSecrets does.",
			})
		}
	}
	return orOK(findings, files > 0, contract.CheckWebhooks, fmt.Sprintf("the worker reads a URL from %d urlFile(s)", files))
}

func checkURLFile(target policy.Notification) error {
	switch info, err := os.Stat(target.URLFile); {
	case os.IsNotExist(err):
		return fmt.Errorf("urlFile %s is missing", target.URLFile)
	case err != nil:
		return fmt.Errorf("urlFile: %w", err)
	case !info.Mode().IsRegular(): // to open a pipe would block
		return fmt.Errorf("urlFile %s is not a plain file", target.URLFile)
	case info.Size() == 0:
		return fmt.Errorf("urlFile %s is empty", target.URLFile)
	}
	return notify.Check(target)
}
