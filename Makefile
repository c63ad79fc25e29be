VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
SERVERS := temporal etcd kube-apiserver kube-controller-manager kube-scheduler
PRODUCTION := temporal-server temporal-sql-tool postgres initdb
TOOLS := .tools/bin

# NVML's header marks its own older calls as deprecated, and cgo would warn of each.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

# The linter's cache holds absolute paths. Shared between checkouts, it reports findings in another's files.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/bin/lint-cache

.PHONY: build dist image kustomize test test-neighbours test-production node-test race fuzz lint demo chaos chaos-teeth bench histories tools clean help

build: ## Build bin/gpu-recovery
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/gpu-recovery .

dist: ## Build the archives, the packaged chart and their checksums into dist/
	@scripts/install-tools helm
	rm -rf dist
	GOFLAGS=-trimpath scripts/dist $(VERSION) dist $(PLATFORMS)

image: ## Build the image into dist/gpu-recovery-image.tar, with no Docker engine
	GOFLAGS=-trimpath scripts/image $(VERSION) dist/gpu-recovery-image.tar

kustomize: ## Regenerate the kustomize bases from the chart
	@scripts/install-tools helm
	deploy/kustomize/generate

# Never cached: the cache cannot see the binary that the end-to-end tests build.
# The packages under test/ run in turn, since each starts servers that want the whole machine.
# The others' slow tests mostly wait, so more than one per core run at once.
test: tools ## Run every test, on real servers where a test needs them
	go test -count=1 -parallel 8 $(TESTFLAGS) $$(go list ./... | grep -v /test/)
	go test -count=1 -p 1 -timeout 15m $(TESTFLAGS) ./test/...

test-neighbours: tools ## Recover beside the real JobSet, LeaderWorkerSet, Kueue and Karpenter
	@scripts/install-tools jobset-controller lws-controller kueue-controller karpenter-controller
	go test -count=1 -v -timeout 20m ./test/neighbours -controllers $(TESTFLAGS)

# Every part runs, even after one has failed.
test-production: tools ## Test on the real Temporal server, with PostgreSQL, mTLS and an authorizer; PARTS=own,e2e,chaos
	@scripts/install-tools $(PRODUCTION)
	@export PRODUCTION_TEMPORAL=1; failed=; for part in $$(echo $(or $(PARTS),own e2e chaos) | tr , ' '); do \
		case $$part in \
		own) go test -count=1 -v -timeout 15m ./test/production $(TESTFLAGS) ;; \
		e2e) go test -count=1 -timeout 1h ./test/e2e $(TESTFLAGS) ;; \
		chaos) $(MAKE) --no-print-directory chaos NODES=$(or $(NODES),16) RECOVERIES=$(or $(RECOVERIES),200) ;; \
		*) echo "PARTS takes own, e2e and chaos, not $$part" >&2; false ;; \
		esac || failed="$$failed $$part"; \
	done; [ -z "$$failed" ] || { echo "Failed:$$failed" >&2; exit 1; }

node-test: ## Recover GPUs on a real kernel and kubelet, in QEMU; RUN=REGEXP picks scenarios
	@scripts/install-tools $(SERVERS) helm
	guest=$$(scripts/guest) && cd test/node && go test -count=1 -v -timeout 1h -run '/($(RUN))' -guest "$$guest" $(TESTFLAGS)

# The flag is in GOFLAGS so that the binary under test has it too. A race ends that process, and so fails its test.
race: tools ## Run every test under the race detector
	GOFLAGS=-race GORACE=halt_on_error=1 go test -count=1 -p 1 -timeout 60m $(TESTFLAGS) ./...

fuzz: ## Fuzz each parser in turn; FUZZTIME=1m for each
	for package in $$(grep -rl '^func Fuzz' --include '*_test.go' internal | xargs dirname); do \
		go test -run '^$$' -fuzz . -fuzztime $(or $(FUZZTIME),1m) -fuzzminimizetime 100x ./$$package || exit; \
	done

lint: ## Check style, common mistakes and workflow determinism
	@scripts/install-tools golangci-lint workflowcheck
	go vet ./...
	GOGC=200 $(TOOLS)/golangci-lint run ./...
	$(TOOLS)/workflowcheck -test=false -config .workflowcheck.yaml ./workflows/...

demo: tools ## Watch a recovery on a local cluster; KEEP=1 leaves it running
	go build -o bin/demo ./test/demo
	@exec bin/demo $(if $(filter-out 0,$(KEEP)),-keep)

chaos: tools ## Recover 1,000 times while things break, and check the promises; SEED=N repeats a run
	go test -count=1 -v -timeout 1h ./test/chaos -seed $(or $(SEED),0) -recoveries $(or $(RECOVERIES),1000) -nodes $(or $(NODES),48)

chaos-teeth: tools ## Check that the chaos run finds the released commit's faults
	go test -count=1 -v -timeout 30m ./test/chaos -teeth -seed $(or $(SEED),1) -recoveries 100 -nodes 24

bench: tools ## Measure beside a kubectl drain script; ROWS=a,b picks rows
	@scripts/install-tools $(PRODUCTION)
	go test -count=1 -v -timeout 1h ./test/bench -rows $(or $(ROWS),all)
	go test -run '^$$' -bench . ./test/bench

histories: tools ## Record a new set of histories for test/replay, beside the earlier ones
	RECORD_HISTORIES=$(CURDIR)/test/replay/testdata/$$(($$(ls test/replay/testdata | wc -l) + 1)) go test -count=1 -timeout 20m ./test/e2e

tools: ## Install the servers and clients that are not on PATH into .tools
	@scripts/install-tools $(SERVERS) kubectl helm docker-compose prometheus promtool

clean: ## Remove what was built and installed
	rm -rf bin dist .tools

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' Makefile
