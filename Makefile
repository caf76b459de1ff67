# Each target fetches the programs that it needs into the user's cache; see hack/tool.
.PHONY: build demo unit test e2e lint fuzz bench docs transcripts dist relays

build:
	go build -o bin/whdev ./cmd/whdev

demo: build
	hack/tool control-plane go run ./hack/demo bin/whdev

# This needs only Go.
unit:
	go test -short ./...

test:
	WHDEV_TEST_NO_SKIP=1 hack/tool control-plane hack/tool peers hack/test

# With E2E_KUBECONFIG=FILE these run on that cluster, such as kind's, and not on hack/cluster.
e2e:
	WHDEV_TEST_NO_SKIP=1 hack/tool peers hack/e2e

lint:
	go vet -tags e2e,bench ./...
	hack/tool golangci-lint golangci-lint run
	hack/tool typescript tsc --noEmit --allowJs --strict --target es2022 --module es2022 internal/ui/inspector/page/app.js

fuzz:
	go test ./tunnel/wire -run '^$$' -fuzz FuzzDecoder -fuzztime 30s -fuzzminimizetime 10x
	go test ./internal/diagnose/analyze -run '^$$' -fuzz FuzzAnalyze -fuzztime 30s -fuzzminimizetime 10x

bench:
	hack/bench

docs:
	go test ./internal/cli -run TestReference -update

# This rewrites what the transcripts expect. Read the diff before you keep it.
transcripts:
	WHDEV_TEST_UPDATE=1 hack/tool control-plane go test -count=1 ./internal/cli ./e2e/apiserver -run TestTranscripts

# The relays must not stay, or a later plain build would embed stale ones.
dist:
	trap 'rm -f tunnel/released/*.gz' EXIT; hack/tool goreleaser goreleaser release --snapshot --clean

# Release builds embed these, so that they need no Go.
relays:
	for arch in amd64 arm64; do \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch go build -trimpath -ldflags='-s -w' -o bin/relay-$$arch ./cmd/whdev-relay && \
		gzip -9nc bin/relay-$$arch >tunnel/released/relay-$$arch.gz || exit 1; \
	done
