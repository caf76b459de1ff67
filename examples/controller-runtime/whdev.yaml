version: 1
filename: webhooks.yaml
install-crds: true
command: go run .
