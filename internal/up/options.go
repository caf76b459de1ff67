// Package up is "whdev up": it reads the input, registers it, carries the
// calls, and keeps all of that true until it is interrupted.
package up

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/calls/intervene"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/ui/inspector"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel"
)

// The routes.
const (
	Auto   = "auto"
	Relay  = "relay"
	Direct = "direct"
)

// Options are the flags of "whdev up".
type Options struct {
	Registered
	Cluster     kube.Selection
	Sandbox     bool
	To, CertDir string

	Route, Advertise, Listen string
	Relay                    tunnel.PodOptions

	Command       []string
	Build         string
	Writes        gateway.Writes
	Watch, Ignore []string

	UI, Fault   string
	ShowSecrets bool
}

// Registered are the options that can change while a run goes on.
type Registered struct {
	manifests.Sources
	Only, Intercept, Tap   []string
	Namespaces             []string
	AllNamespaces          bool
	Timeout                time.Duration
	InstallCRDs, Alongside bool
}

// interceptedCRDs are those that --intercept names.
func (r Registered) interceptedCRDs() (names []string) {
	for _, target := range r.Intercept {
		if name, isCRD := strings.CutPrefix(target, "crd/"); isCRD {
			names = append(names, name)
		}
	}
	return names
}

// Check finds options that are wrong in themselves or together.
func (o Options) Check() error {
	_, toErr := proxy.ParseTarget(o.To, nil)
	_, faultErr := intervene.ParseFault(o.Fault)
	direct := o.Route == Direct || o.Sandbox || o.Advertise != ""
	for _, rule := range []struct {
		broken bool
		advice string
	}{
		{!slices.Contains([]string{Auto, Relay, Direct}, o.Route), fmt.Sprintf("--route %q: write auto, relay or direct", o.Route)},
		{o.Route == Relay && direct, "--route relay goes with neither --sandbox nor --advertise, which use the direct route"},
		{o.Sandbox && o.Cluster != kube.Selection{}, "--sandbox is a cluster of its own; leave out --context and --kubeconfig"},
		{o.Sandbox && len(o.Intercept) > 0, "a sandbox has nothing installed to intercept; leave out --sandbox"},
		{direct && len(o.Tap) > 0, errTapNeedsRelay.Error()},
		{strings.ContainsAny(o.Advertise, "/@ "), fmt.Sprintf("--advertise %q: write a host or host:port, without a scheme", o.Advertise)},
		{o.Timeout != 0 && (o.Timeout < time.Second || o.Timeout > 30*time.Second), "--timeout must be from 1s to 30s, the API server's own limit"},
		{len(o.Command) == 0 && (o.Build != "" || len(o.Watch) > 0), "--build and --watch need the webhook's command: whdev up ... -- COMMAND"},
		{len(o.Command) == 0 && o.Writes == gateway.DryRun, "--writes dry-run needs the webhook's command: whdev up ... -- COMMAND"},
		{o.Relay.Port < 0 || o.Relay.Port > 65534 || o.Relay.Port > 0 && o.Relay.Port < 1024, "--relay-port must be from 1024 to 65534, since the relay is not root"},
		{o.Relay.HostNetwork && (o.Relay.Port == tunnel.DefaultPort || o.Relay.Port == tunnel.DefaultPort-1), "on the node's network 10250 is the kubelet's; choose another --relay-port"},
		{o.Relay.Prebuilt && o.Relay.Image == "", "--relay-prebuilt needs --relay-image"},
		{slices.ContainsFunc(o.Tap, func(name string) bool { return strings.HasPrefix(name, "crd/") }), "--tap watches admission webhooks only; use --intercept for a conversion webhook"},
		{slices.ContainsFunc(o.Tap, func(name string) bool { return slices.Contains(o.Intercept, name) }), "a configuration takes either --intercept or --tap"},
	} {
		if rule.broken {
			return errors.New(rule.advice)
		}
	}
	var uiErr error
	if o.UI != "off" {
		_, uiErr = inspector.ParseAddress(o.UI)
	}
	return errors.Join(toErr, faultErr, uiErr)
}

var errTapNeedsRelay = errors.New("--tap needs the relay route, since the relay is what passes calls on within the cluster")

// needsRestart reports whether next differs in more than what is registered.
func (o Options) needsRestart(next Options) bool {
	next.Registered = o.Registered
	return !reflect.DeepEqual(o, next)
}
