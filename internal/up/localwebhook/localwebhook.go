// Package localwebhook looks after the user's webhook on this machine. A Webhook is its address and
// its certificates. A Command is its process, where the user has whdev run it.
package localwebhook

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/up/console"
	"github.com/whdev/whdev/proxy"
)

const (
	listenPoll = time.Second / 2
	// listenCheckTimeout keeps a webhook that is stopped at a breakpoint from holding up the banner.
	listenCheckTimeout = 200 * time.Millisecond
)

// Webhook is the server that calls go to.
type Webhook struct {
	Proxy *proxy.Proxy
	CA    *certs.CA
	// CertDir is the flag of that name.
	CertDir string
	Console *console.Console
}

// Dir has the certificate. It is absolute, since the webhook may change its working directory.
func (w Webhook) Dir() string {
	dir := cmp.Or(w.CertDir, certs.DefaultDir())
	if filepath.IsAbs(dir) {
		return dir
	}
	absolute, _ := filepath.Abs(dir) // empty without a working directory
	return cmp.Or(absolute, dir)
}

// Prepare claims the webhook's address for a run until release, and writes its certificates.
func (w Webhook) Prepare(runID string) (release func(), err error) {
	start := time.Now()
	release, err = state.ClaimTarget(w.Proxy.Target.Identity(), runID)
	if err != nil {
		return nil, err
	}
	receipt, err := w.CA.Ensure(w.Dir(), start)
	if err != nil {
		release()
		return nil, err
	}
	w.Console.Step("certificates", receipt.String(), time.Since(start))
	return release, nil
}

// RenewCertificate replaces the webhook's certificate before it expires.
func (w Webhook) RenewCertificate() {
	receipt, err := w.CA.Ensure(w.Dir(), time.Now())
	switch {
	case err != nil:
		w.Console.WarnOnce("renewing the local certificate: %v", err)
	case receipt.Action == certs.Renewed || receipt.Action == certs.Written:
		w.Console.Say("certificates: %s", receipt)
	}
}

// IsListening reports whether the webhook accepts a connection now.
func (w Webhook) IsListening(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, listenCheckTimeout)
	defer cancel()
	return w.Proxy.Check(ctx)
}

// AnnounceWhenListening tells the user when a webhook that they start themselves is there.
func (w Webhook) AnnounceWhenListening(ctx context.Context) {
	isListening := func(ctx context.Context) (bool, error) { return w.Proxy.Check(ctx), nil }
	err := wait.PollUntilContextCancel(ctx, listenPoll, true, isListening)
	if err == nil && ctx.Err() == nil {
		w.Console.Say("the webhook now listens on %s", w.Proxy.Target.Address())
	}
}
