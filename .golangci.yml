version: "2"

run:
  timeout: 10m
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilerr
    - nilnil
    - noctx
    - nolintlint
    - predeclared
    - reassign
    - revive
    - sloglint
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    # The import rules of docs/architecture.md. Tests may import anything.
    depguard:
      rules:
        api:
          list-mode: strict
          files: ["**/api/*.go", "!$test"]
          allow:
            - $gostd
        leaves:
          list-mode: strict
          files: ["**/internal/gpu/*.go", "**/internal/text/*.go", "**/internal/await/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/gpu-recovery/gpu-recovery/api
            - github.com/gpu-recovery/gpu-recovery/internal/text
            - k8s.io/apimachinery
        contract:
          list-mode: strict
          files: ["**/internal/contract/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/gpu-recovery/gpu-recovery/api
            - github.com/gpu-recovery/gpu-recovery/internal/gpu
            - github.com/gpu-recovery/gpu-recovery/internal/text
            - k8s.io/apimachinery
        decide: # replayed, so no client of any kind
          list-mode: strict
          files: ["**/internal/decide/**", "!$test"]
          allow:
            - $gostd
            - github.com/gpu-recovery/gpu-recovery/api
            - github.com/gpu-recovery/gpu-recovery/internal/gpu
            - github.com/gpu-recovery/gpu-recovery/internal/text
            - github.com/gpu-recovery/gpu-recovery/internal/contract
            - github.com/gpu-recovery/gpu-recovery/internal/decide
            - github.com/gpu-recovery/gpu-recovery/internal/policy
            - k8s.io/apimachinery
        workflows:
          list-mode: strict
          files: ["**/workflows/**", "**/workflows/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/gpu-recovery/gpu-recovery/api
            - github.com/gpu-recovery/gpu-recovery/internal/gpu
            - github.com/gpu-recovery/gpu-recovery/internal/text
            - github.com/gpu-recovery/gpu-recovery/activities
            - github.com/gpu-recovery/gpu-recovery/workflows
            - github.com/gpu-recovery/gpu-recovery/internal/contract
            - github.com/gpu-recovery/gpu-recovery/internal/decide
            - github.com/gpu-recovery/gpu-recovery/internal/policy
            - go.temporal.io/api
            - go.temporal.io/sdk
        cluster:
          list-mode: lax
          files: ["**/internal/cluster/**", "!$test"]
          allow:
            - github.com/gpu-recovery/gpu-recovery/api
            - github.com/gpu-recovery/gpu-recovery/internal/gpu
            - github.com/gpu-recovery/gpu-recovery/internal/text
            - github.com/gpu-recovery/gpu-recovery/internal/await
            - github.com/gpu-recovery/gpu-recovery/internal/contract
            - github.com/gpu-recovery/gpu-recovery/internal/cluster
            - github.com/gpu-recovery/gpu-recovery/internal/decide
            - github.com/gpu-recovery/gpu-recovery/internal/policy
          deny:
            - pkg: github.com/gpu-recovery/gpu-recovery
            - pkg: go.temporal.io
        node:
          list-mode: lax
          files: ["**/internal/node/**", "!$test"]
          allow:
            - github.com/gpu-recovery/gpu-recovery/api
            - github.com/gpu-recovery/gpu-recovery/internal/gpu
            - github.com/gpu-recovery/gpu-recovery/internal/text
            - github.com/gpu-recovery/gpu-recovery/internal/await
            - github.com/gpu-recovery/gpu-recovery/internal/contract
            - github.com/gpu-recovery/gpu-recovery/internal/node
          deny:
            - pkg: github.com/gpu-recovery/gpu-recovery
            - pkg: go.temporal.io
            - pkg: k8s.io/client-go
        temporalx:
          list-mode: lax
          files: ["**/internal/temporalx/**", "!$test"]
          allow:
            - github.com/gpu-recovery/gpu-recovery/internal/temporalx
            - github.com/gpu-recovery/gpu-recovery/api
            - github.com/gpu-recovery/gpu-recovery/internal/gpu
            - github.com/gpu-recovery/gpu-recovery/internal/text
            - github.com/gpu-recovery/gpu-recovery/internal/await
            - github.com/gpu-recovery/gpu-recovery/internal/contract
            - github.com/gpu-recovery/gpu-recovery/internal/decide
          deny:
            - pkg: github.com/gpu-recovery/gpu-recovery
            - pkg: k8s.io/client-go
        policy-and-notify:
          list-mode: lax
          files: ["**/internal/policy/*.go", "**/internal/notify/*.go", "!$test"]
          allow:
            - github.com/gpu-recovery/gpu-recovery/api
            - github.com/gpu-recovery/gpu-recovery/internal/gpu
            - github.com/gpu-recovery/gpu-recovery/internal/text
            - github.com/gpu-recovery/gpu-recovery/internal/await
            - github.com/gpu-recovery/gpu-recovery/internal/contract
            - github.com/gpu-recovery/gpu-recovery/internal/decide
            - github.com/gpu-recovery/gpu-recovery/internal/policy
          deny:
            - pkg: github.com/gpu-recovery/gpu-recovery
            - pkg: go.temporal.io
            - pkg: k8s.io/client-go
        triggers:
          list-mode: lax
          files: ["**/internal/triggers/*.go", "!$test"]
          allow:
            - github.com/gpu-recovery/gpu-recovery/api
            - github.com/gpu-recovery/gpu-recovery/internal/gpu
            - github.com/gpu-recovery/gpu-recovery/internal/text
            - github.com/gpu-recovery/gpu-recovery/internal/await
            - github.com/gpu-recovery/gpu-recovery/internal/contract
            - github.com/gpu-recovery/gpu-recovery/internal/cluster
            - github.com/gpu-recovery/gpu-recovery/internal/decide
            - github.com/gpu-recovery/gpu-recovery/internal/policy
          deny:
            - pkg: github.com/gpu-recovery/gpu-recovery
            - pkg: go.temporal.io
        starter:
          files: ["**/starter/**", "**/starter/*.go", "!$test"]
          deny:
            - pkg: github.com/gpu-recovery/gpu-recovery/internal/node
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable:
        - require-error # a test may go on to report more than its first fault
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/gpu-recovery/gpu-recovery

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
