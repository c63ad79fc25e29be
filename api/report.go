package api

import "time"

// Report sums up the recoveries that were open at some time between Since and Until.
type Report struct {
	Since      time.Time `json:"since"`
	Until      time.Time `json:"until"`
	Recoveries int       `json:"recoveries"`
	// ByCause and ByOutcome have the most frequent first.
	ByCause   []Tally `json:"byCause"`
	ByOutcome []Tally `json:"byOutcome"`
	// TimeToRecover has the whole as the phase "Total", then each phase, of the recoveries that ended as Recovered.
	TimeToRecover []PhaseTime `json:"timeToRecover"`
	GPUHours      GPUHours    `json:"gpuHours"`
	// WorstGPUs has every repeat offender, then the others with the most recoveries.
	WorstGPUs []GPUTally `json:"worstGpus"`
	// Shadow is set when there were shadow runs. They count in nothing else.
	Shadow *ShadowReport `json:"shadow,omitempty"`
	// Incomplete is set when something may be missing, and Notes says what.
	Incomplete bool     `json:"incomplete"`
	Notes      []string `json:"notes"`
}

// ShadowReport sums up what the rules in shadow mode would have done.
type ShadowReport struct {
	// WouldEvict counts pods, once for each run. WouldBlock and WouldQuarantine count runs.
	WouldEvict      int     `json:"wouldEvict"`
	WouldBlock      int     `json:"wouldBlock"`
	WouldQuarantine int     `json:"wouldQuarantine"`
	ByCause         []Tally `json:"byCause"`
	// Runs has the latest first.
	Runs []ShadowRun `json:"runs"`
}

// ShadowRun is one shadow run, as lists have it.
type ShadowRun struct {
	WorkflowID string    `json:"workflowId"`
	Node       string    `json:"node"`
	GPUs       []string  `json:"gpus"`
	Rule       string    `json:"rule"`
	Pool       string    `json:"pool,omitempty"`
	Reason     string    `json:"reason,omitempty"`
	StartedAt  time.Time `json:"startedAt"`
	Shadow
}

// Tally counts the recoveries of one cause or outcome. Outcomes divides up those of a cause.
type Tally struct {
	Name       string         `json:"name"`
	Recoveries int            `json:"recoveries"`
	Outcomes   map[string]int `json:"outcomes,omitempty"`
}

// PhaseTime is how long a phase took in the recoveries that passed through it.
type PhaseTime struct {
	Phase         string  `json:"phase"`
	Recoveries    int     `json:"recoveries"`
	MedianSeconds float64 `json:"medianSeconds"`
	WorstSeconds  float64 `json:"worstSeconds"`
}

// GPUHours is time out of service. No hour of a GPU counts twice.
type GPUHours struct {
	Total       float64 `json:"total"`
	Recovering  float64 `json:"recovering"`
	Quarantined float64 `json:"quarantined"`
}

// GPUTally is what befell one card in a report's time. Rollouts do not count.
type GPUTally struct {
	Card
	Recoveries     int  `json:"recoveries"`
	Faults         int  `json:"faults"`
	Quarantines    int  `json:"quarantines"`
	RepeatOffender bool `json:"repeatOffender"`
}
