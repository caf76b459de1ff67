package main

import (
	"context"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/cli/settings"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/up"
	"github.com/whdev/whdev/tunnel"
)

type upFlags struct {
	up.Options
	output  outputFormat
	verbose bool
}

func (o *upFlags) define() *pflag.FlagSet {
	f := pflag.NewFlagSet("up", pflag.ContinueOnError)
	f.SortFlags = false
	f.StringArrayVarP(&o.Files, "filename", "f", nil, "a `file`, directory, kustomization or - with the webhooks; repeatable (default: the kubebuilder project)")
	f.StringArrayVar(&o.Mutate, "mutate", nil, "a mutating webhook without a manifest, as `RESOURCE=PATH`: pods=/mutate")
	f.StringArrayVar(&o.Validate, "validate", nil, "a validating one, as `RESOURCE=PATH`: deployments.apps=/check")
	f.StringSliceVar(&o.Only, "only", nil, "only the configurations, webhooks or CRDs of these `names`")
	f.BoolVar(&o.InstallCRDs, "install-crds", false, "create the input's CRDs that the cluster lacks; they stay")
	f.StringSliceVar(&o.Intercept, "intercept", nil, "take over the installed configuration of this `name` within the scope, or the conversions of crd/NAME")
	f.StringSliceVar(&o.Tap, "tap", nil, "only watch the installed configuration of this `name`")
	f.BoolVar(&o.Alongside, "alongside", false, "go on although the same webhooks, or their Deployment, are installed")
	f.StringSliceVarP(&o.Namespaces, "namespace", "n", nil, "take everyone's requests in the namespaces of these `names` (default: the context's)")
	f.BoolVarP(&o.AllNamespaces, "all-namespaces", "A", false, "take everyone's requests everywhere, but for system namespaces")
	clusterFlags(f, &o.Cluster)
	f.BoolVar(&o.Sandbox, "sandbox", false, "use a throwaway local API server in place of a cluster")
	toFlag(f, &o.To, "")
	certDirFlag(f, &o.CertDir)
	f.StringVar(&o.Build, "build", "", "a shell `command` that builds while the old process serves (automatic for go run)")
	writesFlag(f, &o.Writes, "allow")
	f.StringArrayVar(&o.Watch, "watch", nil, "reload when this `path` changes; repeatable (default: the working directory)")
	f.StringArrayVar(&o.Ignore, "ignore", nil, "do not reload for this .gitignore `pattern`; repeatable")
	f.VarPF((*seconds)(&o.Timeout), "timeout", "", "raise the webhooks' timeouts, for breakpoints").NoOptDefVal = "30s"
	f.StringVar(&o.Fault, "fault", "", "fail each admission call with this `kind` of fault: drop, 500, deny, delay or delay=2s")
	f.StringVar(&o.UI, "ui", "", "the inspector's loopback `address` or port, or off (default: a free port)")
	outputFlag(f, &o.output)
	verboseFlag(f, &o.verbose)
	showSecretsFlag(f, &o.ShowSecrets)
	f.StringVar(&o.Route, "route", up.Auto, "the `way` that calls take: auto, relay or direct")
	f.StringVar(&o.Advertise, "advertise", "", "take the direct route, on which the API server dials this `host` or host:port")
	f.StringVar(&o.Listen, "listen", "", "the `address` that the direct route binds to (default: loopback, or --advertise if it is this machine's)")
	f.StringVar(&o.Relay.Image, "relay-image", "", "the `image` that the relay starts from (default "+tunnel.DefaultImage+")")
	f.BoolVar(&o.Relay.Prebuilt, "relay-prebuilt", false, "that image has the relay in it, so no exec is needed")
	f.StringVar(&o.Relay.SharedNamespace, "relay-namespace", "", "put the relay in the existing namespace of this `name`")
	f.StringSliceVar(&o.Relay.PullSecrets, "relay-pull-secret", nil, "pull the image with the Secrets of these `names`, from that namespace or the context's")
	f.IntVar(&o.Relay.Port, "relay-port", 0, "the `port` on which the API server calls the relay (default 10250, or 10270 on the node's network)")
	f.BoolVar(&o.Relay.HostNetwork, "relay-host-network", false, "run the relay on the node's network, where the control plane has no route to pods")
	return f
}

func showSecretsFlag(flags *pflag.FlagSet, show *bool) {
	flags.BoolVar(show, "show-secrets", false, "print and record the values of Secrets")
}

// readUp puts the command line over whdev.yaml. It can be done again when the file changes.
func readUp(given *pflag.FlagSet, command []string) (o *upFlags, err error) {
	o = &upFlags{}
	flags := o.define()
	given.Visit(func(from *pflag.Flag) {
		to := flags.Lookup(from.Name)
		if to.Changed = true; err != nil {
			return
		}
		if list, ok := from.Value.(pflag.SliceValue); ok {
			err = to.Value.(pflag.SliceValue).Replace(list.GetSlice()) //nolint:forcetypeassert // it is the same flag
		} else {
			err = to.Value.Set(from.Value.String())
		}
	})
	if err != nil {
		return nil, err
	}
	file, err := settings.Load(settings.File, flags)
	if err != nil {
		return nil, err
	}
	// A choice on the command line also overrides its alternatives in the file.
	for chosen, alternatives := range map[string][]string{
		"sandbox": {"context", "kubeconfig"}, "context": {"sandbox"}, "kubeconfig": {"sandbox"},
		"namespace": {"all-namespaces"}, "all-namespaces": {"namespace"},
		"filename": {"mutate", "validate"}, "mutate": {"filename", "validate"}, "validate": {"filename", "mutate"},
	} {
		for _, name := range alternatives {
			flags.Lookup(name).Changed = flags.Lookup(name).Changed || given.Changed(chosen)
		}
	}
	if err := file.Apply(flags); err != nil {
		return nil, err
	}
	if o.Command = command; len(command) == 0 {
		o.Command = file.Command
	}
	if err := o.Check(); err != nil {
		return nil, usageError{err}
	}
	return o, nil
}

func newUp() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up [flags] [-- COMMAND...]",
		Short: "Send a cluster's webhook calls to this machine, until Ctrl-C",
		Long: `Register temporary webhooks, carry their calls to a webhook on this machine, and explain each call.
With COMMAND, also run that webhook and reload it on each save. ` + settings.File + ` may hold any flag.`,
		Example: `  whdev up -- go run ./cmd
  helm template ./chart | whdev up -f - -n dev
  whdev up --sandbox --mutate pods=/mutate --to 8080 -- python app.py
  whdev up --intercept my-mutating-webhook-configuration`,
		RunE: runUp,
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().AddFlagSet(new(upFlags).define())
	return cmd
}

func runUp(cmd *cobra.Command, args []string) error {
	own, command := splitCommand(cmd, args)
	// --timeout needs no value, so one after a space arrives as an argument.
	if len(own) == 1 && cmd.Flags().Changed("timeout") && new(seconds).Set(own[0]) == nil && cmd.Flags().Set("timeout", own[0]) == nil {
		own = nil
	}
	if len(own) > 0 {
		return usagef("%q is no flag; name manifests with -f, and put the webhook's command after --", own[0])
	}
	options, err := readUp(cmd.Flags(), command)
	if err != nil {
		return err
	}
	if os.Getenv("GOGC") == "" { // the heap is a few megabytes, so the default would collect all the time
		debug.SetGCPercent(150)
	}
	console := term.NewConsole(os.Stdout, os.Stderr, options.output.isJSON(), options.verbose)
	defer console.Close()
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	go func() {
		<-console.Broken()
		cancel()
	}()
	return up.Run(ctx, options.Options, up.Environment{Console: console, Stdin: os.Stdin, Settings: settings.File, Reread: func() (up.Options, error) {
		again, err := readUp(cmd.Flags(), command)
		if err != nil {
			return up.Options{}, err
		}
		return again.Options, nil
	}})
}
