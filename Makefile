VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
SERVERS := temporal etcd kube-apiserver kube-controller-manager kube-scheduler
TOOLS := .tools/bin

# NVML's header marks its own older calls as deprecated, and cgo would warn of each.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

.PHONY: build dist kustomize test lint demo histories tools clean help

build: ## Build bin/gpu-recovery
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/gpu-recovery .

dist: ## Build the archives, the packaged chart and their checksums into dist/
	@scripts/install-tools helm
	rm -rf dist
	GOFLAGS=-trimpath scripts/dist $(VERSION) dist $(PLATFORMS)

kustomize: ## Regenerate the kustomize bases from the chart
	@scripts/install-tools helm
	deploy/kustomize/generate

# Never cached: the cache cannot see the binary that the end-to-end tests build.
test: tools ## Run every test, on real servers where a test needs them
	go test -count=1 -timeout 15m $(TESTFLAGS) ./...

lint: ## Check style, common mistakes and workflow determinism
	@scripts/install-tools golangci-lint workflowcheck
	go vet ./...
	$(TOOLS)/golangci-lint run ./...
	$(TOOLS)/workflowcheck -test=false -config .workflowcheck.yaml ./workflows/...

demo: tools ## Watch a recovery on a local cluster; KEEP=1 leaves it running
	go build -o bin/demo ./test/demo
	@exec bin/demo $(if $(filter-out 0,$(KEEP)),-keep)

histories: tools ## Record the histories that test/replay replays
	RECORD_HISTORIES=1 go test -count=1 -run '^TestEachEndingReplays$$' ./test/e2e

tools: ## Install the servers and clients that are not on PATH into .tools
	@scripts/install-tools $(SERVERS) kubectl helm docker-compose prometheus promtool

clean: ## Remove what was built and installed
	rm -rf bin dist .tools

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "%-10s %s\n", $$1, $$2 }' Makefile
