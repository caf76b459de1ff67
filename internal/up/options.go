package up

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/up/callpath"
	"github.com/whdev/whdev/internal/up/launch"
	"github.com/whdev/whdev/internal/up/localwebhook"
	"github.com/whdev/whdev/tunnel"
)

// The relay is not root, and it listens on the port after its own too.
const (
	lowestRelayPort  = 1024
	highestRelayPort = 65534
)

// Options are the flags of "whdev up", grouped by the part of a run that reads them.
type Options struct {
	// Registered are the only ones that can change while a run goes on.
	Registered planner.Options
	Calls      callpath.Flags
	Process    localwebhook.CommandFlags
	Launch     launch.Flags
	CertDir    string

	Cluster kube.Selection
	Sandbox bool

	Route     planner.Route
	Advertise string
	Listen    string
	Relay     tunnel.PodOptions
}

// Check finds options that are wrong in themselves or together.
func (o Options) Check() error {
	checks := []func() error{o.checkRoute, o.Registered.Check, o.Process.Check, o.checkCommand, o.checkRelay}
	for _, check := range checks {
		if err := check(); err != nil {
			return err
		}
	}
	return o.Calls.Check()
}

// CheckSandbox refuses flags that select a cluster, for a command that has --sandbox.
func CheckSandbox(cluster kube.Selection) error {
	if cluster.IsZero() {
		return nil
	}
	return fmt.Errorf("--sandbox is a cluster of its own; leave out %s", words.List(cluster.FlagNames()))
}

func (o Options) checkRoute() error {
	isDirect := o.Route == planner.Direct || o.Sandbox || o.Advertise != ""
	switch {
	case !slices.Contains([]planner.Route{planner.Auto, planner.Relay, planner.Direct}, o.Route):
		return fmt.Errorf("--route %q: write auto, relay or direct", o.Route)
	case o.Route == planner.Relay && isDirect:
		return errors.New("--route relay goes with neither --sandbox nor --advertise, which use the direct route")
	case o.Sandbox && !o.Cluster.IsZero():
		return CheckSandbox(o.Cluster)
	case o.Sandbox && len(o.Registered.Intercept) > 0:
		return errors.New("a sandbox has nothing installed to intercept; leave out --sandbox")
	case o.Sandbox && len(o.Registered.Shadow) > 0:
		return errors.New("a sandbox has nothing installed to shadow; leave out --sandbox")
	case isDirect && len(o.Registered.Watched()) > 0:
		return planner.ErrTapNeedsRelay
	case strings.ContainsAny(o.Advertise, "/@ "):
		return fmt.Errorf("--advertise %q: write a host or host:port, without a scheme", o.Advertise)
	}
	return nil
}

func (o Options) checkCommand() error {
	servesWebhook := o.hasCommand() || o.Launch.AreUsed()
	switch {
	case o.OnlyTaps() && servesWebhook:
		return errors.New("--tap leaves each call to the installed webhook, " +
			"so nothing on this machine would be called; " +
			"use --shadow or --intercept to have it called, or leave out the command, --workload and --forward")
	case o.Calls.Fault != "" && len(o.Registered.Shadow) > 0 && o.answersNothing():
		return errors.New("--shadow changes no answer, so --fault would do nothing; use --intercept")
	case o.Sandbox && len(o.Launch.Forwards) > 0:
		return errors.New("a sandbox runs no pods for --forward to reach; leave out one of the two")
	}
	return o.Launch.Check(o.Process.Command)
}

func (o Options) checkRelay() error {
	port := o.Relay.Port
	isPortInRange := port >= lowestRelayPort && port <= highestRelayPort
	takesKubeletsPort := port == tunnel.DefaultPort || port+1 == tunnel.DefaultPort
	switch {
	case port != 0 && !isPortInRange:
		return errors.New("--relay-port must be from 1024 to 65534, since the relay is not root")
	case o.Relay.HostNetwork && takesKubeletsPort:
		return errors.New("on the node's network 10250 is the kubelet's; choose another --relay-port")
	case o.Relay.Prebuilt && o.Relay.Image == "":
		return errors.New("--relay-prebuilt needs --relay-image")
	}
	return nil
}

func (o Options) hasCommand() bool { return len(o.Process.Command) > 0 }

// OnlyTaps reports whether nothing on this machine is called.
func (o Options) OnlyTaps() bool { return len(o.Registered.Shadow) == 0 && o.answersNothing() }

// answersNothing reports whether the installed webhooks answer every call.
func (o Options) answersNothing() bool {
	r := o.Registered
	return len(r.Watched()) > 0 && len(r.Intercept) == 0 && r.Empty()
}

// shadowsWrites reports whether the command's writes are dry runs because of --shadow. A copy is to have
// no effect, whether or not the installed workload can be found.
func (o Options) shadowsWrites() bool {
	hasProcess := o.hasCommand() || o.Launch.Workload != ""
	return len(o.Registered.Shadow) > 0 && hasProcess && o.Launch.Writes == ""
}

// needsRestart reports whether next differs in more than what is registered.
func (o Options) needsRestart(next Options) bool {
	next.Registered = o.Registered
	return !reflect.DeepEqual(o, next)
}
