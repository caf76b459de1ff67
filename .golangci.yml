version: "2"
run:
  build-tags: [e2e, bench]
  timeout: 30m
linters:
  default: standard
  enable:
  - bodyclose
  - containedctx
  - copyloopvar
  - depguard
  - errorlint
  - forcetypeassert
  - gochecknoinits
  - gocognit
  - gosec
  - lll
  - misspell
  - nilerr
  - noctx
  - nolintlint
  - reassign
  - revive
  - thelper
  - unconvert
  - unparam
  - usestdlibvars
  - wastedassign
  settings:
    # The layers of docs/architecture.md. A name that ends in $ is that package alone.
    depguard:
      rules:
        relay:
          files:
          - "**/cmd/whdev-relay/**"
          - "**/tunnel/relay/**"
          - "**/tunnel/wire/**"
          - "**/internal/registration/undo/**"
          - "**/internal/kube/names/**"
          - "**/internal/kube/rawclient/**"
          - "**/internal/base/parallel/**"
          - "**/internal/base/timeouts/**"
          - "!$test"
          list-mode: strict
          allow: # whdev compiles these on the user's machine, with nothing to download
          - $gostd
          - github.com/whdev/whdev/internal/base/parallel
          - github.com/whdev/whdev/internal/base/timeouts
          - github.com/whdev/whdev/internal/kube/names
          - github.com/whdev/whdev/internal/kube/rawclient
          - github.com/whdev/whdev/internal/registration/undo
          - github.com/whdev/whdev/tunnel/relay
          - github.com/whdev/whdev/tunnel/wire
        base:
          files: ["**/internal/base/**", "!$test"]
          list-mode: lax
          deny:
          - {pkg: github.com/whdev/whdev/internal, desc: see the layers in docs/architecture.md}
          allow:
          - github.com/whdev/whdev/internal/base
        public:
          files: ["**/certs/*.go", "**/proxy/*.go", "**/tunnel/*.go", "!$test"]
          list-mode: lax
          deny:
          - {pkg: github.com/whdev/whdev/internal, desc: see the layers in docs/architecture.md}
          allow:
          - github.com/whdev/whdev/internal/base
          - github.com/whdev/whdev/internal/kube$
          - github.com/whdev/whdev/internal/webhook/callerror
        kube:
          files: ["**/internal/kube/**", "!$test"]
          list-mode: lax
          deny:
          - {pkg: github.com/whdev/whdev/internal, desc: see the layers in docs/architecture.md}
          allow:
          - github.com/whdev/whdev/internal/base
          - github.com/whdev/whdev/internal/kube
          - github.com/whdev/whdev/internal/webhook/callerror
        webhook:
          files: ["**/internal/webhook/**", "!$test"]
          list-mode: lax
          deny:
          - {pkg: github.com/whdev/whdev/internal, desc: see the layers in docs/architecture.md}
          allow:
          - github.com/whdev/whdev/internal/base
          - github.com/whdev/whdev/internal/kube
          - github.com/whdev/whdev/internal/webhook
        workload:
          files: ["**/internal/workload/**", "!$test"]
          list-mode: lax
          deny:
          - {pkg: github.com/whdev/whdev/internal, desc: see the layers in docs/architecture.md}
          allow:
          - github.com/whdev/whdev/internal/base
          - github.com/whdev/whdev/internal/kube
          - github.com/whdev/whdev/internal/webhook
          - github.com/whdev/whdev/internal/workload
        registration:
          files: ["**/internal/registration/**", "!$test"]
          list-mode: lax
          deny:
          - {pkg: github.com/whdev/whdev/internal, desc: see the layers in docs/architecture.md}
          allow:
          - github.com/whdev/whdev/internal/base
          - github.com/whdev/whdev/internal/kube
          - github.com/whdev/whdev/internal/webhook
          - github.com/whdev/whdev/internal/workload
          - github.com/whdev/whdev/internal/registration
          - github.com/whdev/whdev/internal/local/process
          - github.com/whdev/whdev/internal/local/state
        findings:
          files: ["**/internal/diagnose/findings/**", "!$test"]
          list-mode: lax
          deny:
          - {pkg: github.com/whdev/whdev/internal, desc: see the layers in docs/architecture.md}
          allow:
          - github.com/whdev/whdev/internal/base
        # These read what runs have registered, and register nothing.
        calls-and-diagnose:
          files: ["**/internal/calls/**", "**/internal/diagnose/**", "!$test"]
          list-mode: lax
          deny:
          - {pkg: github.com/whdev/whdev/internal, desc: see the layers in docs/architecture.md}
          allow:
          - github.com/whdev/whdev/internal/base
          - github.com/whdev/whdev/internal/kube
          - github.com/whdev/whdev/internal/webhook
          - github.com/whdev/whdev/internal/workload
          - github.com/whdev/whdev/internal/calls
          - github.com/whdev/whdev/internal/diagnose
          - github.com/whdev/whdev/internal/local/state
          - github.com/whdev/whdev/internal/registration/inventory
          - github.com/whdev/whdev/internal/registration/scope
        local:
          files: ["**/internal/local/**", "!$test"]
          list-mode: lax
          deny:
          - {pkg: github.com/whdev/whdev/internal, desc: see the layers in docs/architecture.md}
          allow:
          - github.com/whdev/whdev/internal/base
          - github.com/whdev/whdev/internal/kube
          - github.com/whdev/whdev/internal/webhook
          - github.com/whdev/whdev/internal/workload
          - github.com/whdev/whdev/internal/local
          - github.com/whdev/whdev/internal/calls/redact
          - github.com/whdev/whdev/internal/diagnose/analyze
          - github.com/whdev/whdev/internal/diagnose/findings
        ui:
          files: ["**/internal/ui/**", "!$test"]
          list-mode: lax
          deny:
          - {pkg: github.com/whdev/whdev/internal, desc: see the layers in docs/architecture.md}
          allow:
          - github.com/whdev/whdev/internal/base
          - github.com/whdev/whdev/internal/kube
          - github.com/whdev/whdev/internal/webhook
          - github.com/whdev/whdev/internal/workload
          - github.com/whdev/whdev/internal/calls
          - github.com/whdev/whdev/internal/diagnose
          - github.com/whdev/whdev/internal/local/state
          - github.com/whdev/whdev/internal/ui
        up:
          files: ["**/internal/up/**"]
          deny:
          - {pkg: github.com/whdev/whdev/internal/cli, desc: a run gets its flags as up.Options}
          - {pkg: github.com/whdev/whdev/internal/testrun, desc: a run knows only up.Driver}
        testrun:
          files: ["**/internal/testrun/**"]
          deny:
          - {pkg: github.com/whdev/whdev/internal/cli, desc: a run gets its flags as up.Options}
        flags:
          files: [$all, "!**/internal/cli/**"]
          deny:
          - {pkg: github.com/spf13/cobra, desc: commands belong in internal/cli}
    gocognit:
      min-complexity: 20
    lll:
      line-length: 120
      tab-width: 4
    gosec:
      # whdev's job is to read the files and run the commands that its user names,
      # its lengths have stated limits, and only tests use seeded randomness.
      excludes: [G115, G204, G304, G404, G702, G703, G704]
    nolintlint:
      require-explanation: true
      require-specific: true
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
