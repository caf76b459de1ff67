version: 2
project_name: whdev
before:
  hooks: [make relays]
builds:
- main: ./cmd/whdev
  env: [CGO_ENABLED=0]
  goos: [linux, darwin, windows]
  goarch: [amd64, arm64]
  flags: [-trimpath]
  ldflags: ["-s -w -X main.release=v{{ .Version }}"]
  mod_timestamp: "{{ .CommitTimestamp }}"
archives:
- name_template: "whdev_{{ .Os }}_{{ .Arch }}"
  format_overrides:
  - {goos: windows, formats: [zip]}
  files: [LICENSE, README.md, CHANGELOG.md, docs/*]
checksum:
  name_template: checksums.txt
snapshot:
  version_template: "0.0.0-{{ .ShortCommit }}"
changelog:
  disable: true
# The manifest is written to dist/krew and attached to the release. krew links the program as kubectl-whdev.
krews:
- name: whdev
  skip_upload: true
  url_template: "https://github.com/whdev/whdev/releases/download/{{ .Tag }}/{{ .ArtifactName }}"
  repository: {owner: whdev, name: whdev}
  homepage: https://github.com/whdev/whdev
  short_description: Develop admission and conversion webhooks locally
  description: |
    Sends a cluster's webhook calls to your own machine, explains each one,
    and reloads the webhook on save.
release:
  github: {owner: whdev, name: whdev}
  extra_files:
  - glob: dist/krew/whdev.yaml
