package chaos

import (
	"math/rand/v2"
	"time"

	"github.com/gpu-recovery/gpu-recovery/api"
	"github.com/gpu-recovery/gpu-recovery/internal/testkit/promises"
)

// Moments to strike at that no scheduled activity marks.
const (
	stepLock = "Lock"
	// These two are inside the proxy, just ahead of the last look: no cache can know of what happens there.
	stepListClaims = "ListClaims"
	stepListPods   = "ListPods"
	stepOffered    = "AwaitOffered"
	stepMidReset   = "MidReset"
	stepGuard      = "Guard"
)

// steps are in the order of a recovery. A strike whose step is skipped falls on the next.
var steps = []string{
	"InspectNode", "JoinPool", stepLock, promises.StepInspect, promises.StepTaint, "Evict", "AwaitTermination", "AwaitClaimRelease",
	"AwaitHolders", promises.StepConfirm, stepListClaims, stepListPods, promises.StepReset, stepMidReset,
	promises.StepVerify, stepOffered, "Untaint", stepGuard,
}

// fate is what becomes of an episode's first reset.
type fate int

const (
	succeeds fate = iota
	fails
	harms
	hangs
)

// plan is one episode: an incident on one node. The seed decides it all, but not how episodes interleave.
type plan struct {
	number  int
	request api.Request
	// impossible requests must be refused with the node untouched.
	impossible bool
	expiresIn  time.Duration
	pods       int
	podsStopIn time.Duration
	// obstacle stays until the status names it or, if the request has a drain timeout, until that.
	obstacle  api.BlockerKind
	fate      fate
	resetTime time.Duration
	strikes   []strike
}

// strike is one fault, aimed at a step.
type strike struct {
	fault *fault
	step  string
	lasts time.Duration
	// variant picks among a fault's forms.
	variant int
}

func makePlans(seed uint64, count int) []plan {
	dice := rand.New(rand.NewPCG(seed, 0))
	plans := make([]plan, count)
	for i := range plans {
		plans[i] = makePlan(dice, i)
	}
	// Dealt, not rolled: even a short run has every fault, and each fault goes round the steps.
	for _, f := range faults {
		aims := f.aims
		if aims == nil {
			aims = steps
		}
		strikes, first := max(1, count*f.perThousand/1000), dice.IntN(len(aims))
		for i := range strikes {
			p := &plans[i*count/strikes+dice.IntN(max(1, count/strikes))]
			p.strikes = append(p.strikes, strike{f, aims[(first+i)%len(aims)], between(dice, 200*time.Millisecond, 3*time.Second), dice.IntN(12)})
		}
	}
	return plans
}

func makePlan(dice *rand.Rand, number int) plan {
	p := plan{
		number: number, pods: 1 + dice.IntN(3),
		request:    api.Request{GPUs: gpus[:1], Method: oneOf(dice, api.MethodFLR, api.MethodFLR, api.MethodSBR)},
		podsStopIn: oneOf(dice, 0, 0, between(dice, 0, 2*time.Second)),
		resetTime:  between(dice, 0, 500*time.Millisecond),
		obstacle:   oneOf(dice, "", "", "", "", api.BlockerPod, api.BlockerBudget, api.BlockerClaim, api.BlockerProcess),
	}
	switch roll := dice.IntN(100); {
	case roll < 4:
		p.impossible, p.obstacle = true, ""
		p.request = oneOf(dice,
			api.Request{GPUs: []string{"0000:99:00.0"}},
			api.Request{GPUs: gpus[:1], Method: "percussive"},
			api.Request{GPUs: gpus[:1], Method: api.MethodSlot})
	case roll < 7:
		p.expiresIn = between(dice, time.Second, 8*time.Second)
	case roll < 10:
		p.obstacle, p.request.Drain.Timeout = api.BlockerBudget, "3s"
	case roll < 13:
		p.request.Drain.DisableEviction, p.obstacle = new(true), ""
	case roll < 18:
		p.request.Method, p.fate = api.MethodAuto, fails // so it climbs the ladder
	case roll < 28:
		p.fate = oneOf(dice, fails, harms, hangs)
	case roll < 34 && p.obstacle != "":
		p.strikes = []strike{{fault: duplicate, step: promises.StepTaint}} // so it has to wait its turn
	}
	return p
}

func oneOf[T any](dice *rand.Rand, choices ...T) T { return choices[dice.IntN(len(choices))] }

func between(dice *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(dice.Int64N(int64(most-least)))
}
