// Package whdev holds the relay's source, so that a plain "go install" yields
// a binary that can build its own relay. The command is in cmd/whdev.
package whdev

import "embed"

// RelaySource is cmd/whdev-relay with every package that it imports. Those
// packages may use the standard library only.
//
//go:embed cmd/whdev-relay/*.go tunnel/relay/*.go tunnel/wire/*.go
//go:embed internal/registration/undo/*.go internal/kube/names/*.go internal/kube/rawclient/*.go
//go:embed internal/base/parallel/*.go internal/base/timeouts/*.go
var RelaySource embed.FS
