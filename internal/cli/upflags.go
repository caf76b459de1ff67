package cli

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/cli/settings"
	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/up"
	"github.com/whdev/whdev/internal/up/launch"
	"github.com/whdev/whdev/internal/up/localwebhook"
	"github.com/whdev/whdev/tunnel"
)

// upFlags are the flags of "whdev up", and so the keys of whdev.yaml.
type upFlags struct {
	up.Options
	output outputFlags
}

// define returns flags that write to o, in the order of the help.
func (o *upFlags) define() *pflag.FlagSet {
	flags := pflag.NewFlagSet("up", pflag.ContinueOnError)
	flags.SortFlags = false
	o.defineRegistered(flags)
	clusterFlags(flags, &o.Cluster)
	flags.BoolVar(&o.Sandbox, "sandbox", false, "use a throwaway local API server in place of a cluster")
	o.defineWebhook(flags)
	o.defineDebugging(flags)
	o.defineRoute(flags)
	return flags
}

func (o *upFlags) defineRegistered(flags *pflag.FlagSet) {
	r := &o.Registered
	inputFlags(flags, &r.Sources)
	flags.StringSliceVar(&r.Only, "only", nil,
		"only the configurations, webhooks or CRDs of these `names`")
	flags.BoolVar(&r.InstallCRDs, "install-crds", false,
		"create the input's CRDs that the cluster lacks; they stay")
	flags.StringSliceVar(&r.Intercept, "intercept", nil,
		"take over the installed configuration or webhook of this `name` within the scope, "+
			"the conversions of crd/NAME, or all that deploy/NAME serves")
	flags.StringSliceVar(&r.Tap, "tap", nil,
		"watch the calls to the installed configuration, webhook or workload of this `name`, or to all, "+
			"through the relay")
	flags.StringSliceVar(&r.Shadow, "shadow", nil,
		"let the installed configuration, webhook or workload of this `name` answer, "+
			"send the local webhook a dry-run copy of each call, and report the differences")
	flags.BoolVar(&r.Alongside, "alongside", false,
		"go on although the same webhooks are installed, and let COMMAND write although their workload runs")
	flags.StringSliceVarP(&r.Namespaces, "namespace", "n", nil,
		"take everyone's requests in the namespaces of these `names` (default: the context's)")
	flags.BoolVarP(&r.AllNamespaces, "all-namespaces", "A", false,
		"take everyone's requests everywhere, but for system namespaces")
}

func (o *upFlags) defineWebhook(flags *pflag.FlagSet) {
	toFlag(flags, &o.Calls.To, "the pod's port with --workload, or else ")
	certDirFlag(flags, &o.CertDir)
	commandFlags(flags, &o.Process)
	launchFlags(flags, &o.Launch)
}

func (o *upFlags) defineDebugging(flags *pflag.FlagSet) {
	timeout := flags.VarPF((*seconds)(&o.Registered.Timeout), "timeout", "",
		"set every webhook's timeoutSeconds, as for breakpoints")
	timeout.NoOptDefVal = timeouts.MaxWebhookCall.String()
	flags.StringVar(&o.Calls.Fault, "fault", "",
		"fail each admission call with this `kind` of fault: drop, 500, deny, delay or delay=2s")
	flags.StringVar(&o.Calls.UI, "ui", "",
		"the inspector's loopback `address` or port, or off (default: a free port)")
	o.output.defineWithVerbose(flags)
	showSecretsFlag(flags, &o.Calls.ShowSecrets)
}

func (o *upFlags) defineRoute(flags *pflag.FlagSet) {
	flags.StringVar((*string)(&o.Route), "route", string(planner.Auto),
		"the `way` that calls take: auto, relay or direct")
	flags.StringVar(&o.Advertise, "advertise", "",
		"take the direct route, on which the API server dials this `host` or host:port")
	flags.StringVar(&o.Listen, "listen", "",
		"the `address` that the direct route binds to (default: loopback, or --advertise if it is this machine's)")
	flags.StringVar(&o.Relay.Image, "relay-image", "",
		"the `image` that the relay starts from (default "+tunnel.DefaultImage+")")
	flags.BoolVar(&o.Relay.Prebuilt, "relay-prebuilt", false,
		"that image has the relay in it, so port-forward is needed and exec is not")
	flags.StringVar(&o.Relay.SharedNamespace, "relay-namespace", "",
		"put the relay in the existing namespace of this `name`")
	flags.StringSliceVar(&o.Relay.PullSecrets, "relay-pull-secret", nil,
		"pull the image with the Secrets of these `names`, from that namespace or the context's")
	flags.IntVar(&o.Relay.Port, "relay-port", 0,
		"the `port` on which the API server calls the relay (default 10250, or 10270 on the node's network)")
	flags.BoolVar(&o.Relay.HostNetwork, "relay-host-network", false,
		"run the relay on the node's network, where the control plane has no route to pods")
}

// readUpFlags puts the command line over whdev.yaml. It can be done again when that file changes.
func readUpFlags(given *pflag.FlagSet, command []string) (*upFlags, error) {
	o := &upFlags{}
	flags := o.define()
	if err := copyGiven(given, flags); err != nil {
		return nil, err
	}
	file, err := settings.Load(settings.File, flags)
	if err != nil {
		return nil, err
	}
	for _, name := range overruledBy(given) {
		flags.Lookup(name).Changed = true // so that the file does not set it
	}
	if err := file.Apply(flags); err != nil {
		return nil, err
	}
	o.Process.Command = command
	if len(command) == 0 {
		o.Process.Command = file.Command
	}
	asksForWebhook := len(command) > 0 || given.Changed("workload") || given.Changed("forward")
	if o.OnlyTaps() && !asksForWebhook { // whdev.yaml's command is for the project's other runs
		o.Process = localwebhook.CommandFlags{}
		o.Launch = launch.Flags{}
	}
	if o.printsOnlyDifferences() && len(o.Process.Mute) == 0 {
		o.Process.MuteAll()
	}
	if err := o.Check(); err != nil {
		return nil, usageError{err}
	}
	// "up" runs what a project says, but does not hand it a credential from the command line.
	if o.Cluster.HasCredentials() {
		return o, checkProjectKubeconfig(given, o.Cluster)
	}
	return o, nil
}

// printsOnlyDifferences is true of a shadow, whose command logs every copy and would bury the few that differ.
func (o *upFlags) printsOnlyDifferences() bool {
	onlyShadows := len(o.Registered.Shadow) > 0 && len(o.Registered.Intercept) == 0
	return onlyShadows && !o.output.verbose && !o.output.isJSON()
}

// copyGiven sets those flags of to that the command line has set in from.
func copyGiven(from, to *pflag.FlagSet) error {
	var errs []error
	from.VisitAll(func(given *pflag.Flag) {
		target := to.Lookup(given.Name)
		if !given.Changed || target == nil {
			return
		}
		target.Changed = true
		givenList, isList := given.Value.(pflag.SliceValue)
		targetList, _ := target.Value.(pflag.SliceValue)
		if isList {
			errs = append(errs, targetList.Replace(givenList.GetSlice()))
		} else {
			errs = append(errs, target.Value.Set(given.Value.String()))
		}
	})
	return errors.Join(errs...)
}

// overruledBy names the keys of whdev.yaml that are alternatives to a choice on the command line.
func overruledBy(given *pflag.FlagSet) []string {
	overruled := overruledInputs(given)
	alternatives := map[string][]string{
		"sandbox":        {"context", "kubeconfig"},
		"namespace":      {"all-namespaces"},
		"all-namespaces": {"namespace"},
		"shadow":         {"intercept"},
		"intercept":      {"shadow"},
	}
	given.Visit(func(flag *pflag.Flag) { overruled = append(overruled, alternatives[flag.Name]...) })
	if slices.ContainsFunc(clusterChoices(), given.Changed) {
		overruled = append(overruled, "sandbox")
	}
	return overruled
}

// seconds is the value of --timeout: a duration, a number of seconds, or in whdev.yaml true or false.
type seconds time.Duration

func (s *seconds) Type() string { return "duration" }

func (s *seconds) String() string {
	if *s == 0 {
		return ""
	}
	return time.Duration(*s).String()
}

func (s *seconds) Set(value string) error {
	_, notANumber := strconv.Atoi(value)
	switch {
	case notANumber == nil:
		value += "s"
	case value == "true":
		value = timeouts.MaxWebhookCall.String()
	case value == "false":
		value = "0s"
	}
	parsed, err := time.ParseDuration(value)
	*s = seconds(parsed)
	return err
}
