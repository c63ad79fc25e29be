package request

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/words"
)

const (
	defaultTimeout    = 30 * time.Minute
	defaultStallAfter = 5 * time.Minute
	never             = "never"
	maxSelectorBytes  = 4096
)

// Drain holds the drain options in force.
type Drain struct {
	Scope api.Scope `json:"scope"`
	// Timeout is zero for none.
	Timeout    time.Duration `json:"timeout"`
	StallAfter time.Duration `json:"stallAfter"`
	// GraceSeconds is zero for each pod's own.
	GraceSeconds       int64  `json:"graceSeconds,omitempty"`
	DisableEviction    bool   `json:"disableEviction,omitempty"`
	DeleteEmptyDirData bool   `json:"deleteEmptyDirData"`
	EvictUnmanaged     bool   `json:"evictUnmanaged"`
	WaitFor            string `json:"waitFor,omitempty"`
}

// TimeoutText is the timeout as messages give it.
func (d Drain) TimeoutText() string {
	if d.Timeout == 0 {
		return never
	}
	return words.Duration(d.Timeout)
}

// ResolveDrain lays the given options over the built-in defaults; later ones win.
// Each error starts with its key, as in "drain.timeout: ".
func ResolveDrain(layers ...api.Drain) (Drain, error) {
	d := Drain{
		Scope: api.ScopeNode, Timeout: defaultTimeout, StallAfter: defaultStallAfter,
		DeleteEmptyDirData: true, EvictUnmanaged: true,
	}
	var errs []error
	for _, layer := range layers {
		errs = append(errs,
			keyed("drain.scope", d.setScope(layer.Scope)),
			keyed("drain.timeout", d.setTimeout(layer.Timeout)),
			keyed("drain.stallAfter", setPositive(&d.StallAfter, layer.StallAfter)),
			keyed("drain.gracePeriod", d.setGrace(layer.GracePeriod)),
			keyed("drain.waitFor", d.setWaitFor(layer.WaitFor)),
		)
		d.DisableEviction = *cmp.Or(layer.DisableEviction, &d.DisableEviction)
		d.DeleteEmptyDirData = *cmp.Or(layer.DeleteEmptyDirData, &d.DeleteEmptyDirData)
		d.EvictUnmanaged = *cmp.Or(layer.EvictUnmanaged, &d.EvictUnmanaged)
	}
	return d, errors.Join(errs...)
}

func (d *Drain) setScope(text api.Scope) error {
	switch scope := api.Scope(words.Fold(string(text))); scope {
	case "":
	case api.ScopeNode, api.ScopeDevice:
		d.Scope = scope
	default:
		return fmt.Errorf("%.64q is neither node nor device", text)
	}
	return nil
}

func (d *Drain) setTimeout(text string) error {
	if words.Fold(text) == never {
		d.Timeout = 0
		return nil
	}
	return setPositive(&d.Timeout, text)
}

func (d *Drain) setGrace(text string) error {
	switch words.Fold(text) {
	case "":
		return nil
	case "-1": // kubectl's way to say "the pod's own"
		d.GraceSeconds = 0
		return nil
	}
	grace, err := ParseDuration(text)
	// With a grace of zero the API server would drop the pod while its containers still run.
	d.GraceSeconds = max(1, int64(math.Ceil(grace.Seconds())))
	if grace < 0 {
		d.GraceSeconds = 0
	}
	return err
}

func (d *Drain) setWaitFor(text string) error {
	if len(text) > maxSelectorBytes {
		return fmt.Errorf("the selector is longer than %d bytes", maxSelectorBytes)
	}
	if _, err := labels.Parse(text); err != nil {
		return fmt.Errorf("%q is not a label selector: %w", text, err)
	}
	d.WaitFor = cmp.Or(strings.TrimSpace(text), d.WaitFor)
	return nil
}

// setPositive leaves the target alone when the text is empty, zero or negative.
func setPositive(target *time.Duration, text string) error {
	if words.Fold(text) == "" {
		return nil
	}
	value, err := ParseDuration(text)
	if value > 0 {
		*target = value
	}
	return err
}

// ParseDuration reads a duration in any letter case, with or without spaces.
func ParseDuration(text string) (time.Duration, error) {
	value, err := time.ParseDuration(strings.ReplaceAll(words.Fold(text), " ", ""))
	if err != nil {
		return 0, fmt.Errorf("%.64q is not a duration such as 90s, 30m or 48h", text)
	}
	return value, nil
}
