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
