name: ci
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-go@v5
      with: {go-version-file: go.mod}
    - uses: mamba-org/setup-micromamba@v2
    - run: make lint test
  e2e:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      matrix:
        kubernetes: [v1.30.13, v1.34.0]
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-go@v5
      with: {go-version-file: go.mod}
    - uses: helm/kind-action@v1
      with:
        node_image: kindest/node:${{ matrix.kubernetes }}
    - run: make e2e E2E_KUBECONFIG="$HOME/.kube/config"
