package main

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/cli/settings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/proxy"
)

type outputFormat string

func (o outputFormat) isJSON() bool    { return o == "json" }
func (o *outputFormat) String() string { return string(*o) }
func (o *outputFormat) Type() string   { return "format" }

func (o *outputFormat) Set(value string) error {
	if value != "text" && value != "json" {
		return errors.New("write text or json")
	}
	*o = outputFormat(value)
	return nil
}

func outputFlag(flags *pflag.FlagSet, format *outputFormat) {
	*format = "text"
	flags.VarP(format, "output", "o", "text, or json for one object a line")
}

func verboseFlag(flags *pflag.FlagSet, verbose *bool) {
	flags.BoolVarP(verbose, "verbose", "v", false, "also print each request and response")
}

func clusterFlags(flags *pflag.FlagSet, selection *kube.Selection) {
	flags.StringVar(&selection.Kubeconfig, "kubeconfig", "", "the kubeconfig `file`, as in kubectl")
	flags.StringVar(&selection.Context, "context", "", "the kubeconfig's context to use, by `name`")
}

func toFlag(flags *pflag.FlagSet, to *string, fallback string) {
	flags.StringVar(to, "to", "", "the local webhook's `address`: a port, host:port or URL; HTTP or HTTPS (default "+fallback+proxy.DefaultAddress+")")
}

// seconds is a duration that may be written as a number of seconds, or as a switch.
type seconds time.Duration

func (s *seconds) Type() string { return "duration" }

func (s *seconds) String() string {
	if *s == 0 {
		return ""
	}
	return time.Duration(*s).String()
}

func (s *seconds) Set(value string) error {
	if _, err := strconv.Atoi(value); err == nil {
		value += "s"
	} else if value == "true" || value == "false" {
		value = map[string]string{"true": "30s", "false": "0s"}[value]
	}
	parsed, err := time.ParseDuration(value)
	*s = seconds(parsed)
	return err
}

// splitCommand parts a command's own arguments from those after "--".
func splitCommand(cmd *cobra.Command, args []string) (own, command []string) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}

// inherit gives a command's flags of those names their values from whdev.yaml.
func inherit(cmd *cobra.Command, names ...string) error {
	file, err := settings.Load(settings.File, new(upFlags).define())
	if err != nil {
		return err
	}
	return file.Apply(cmd.Flags(), names...)
}

// connect opens the cluster that the flags or whdev.yaml select. That file may
// have come with a clone, so a kubeconfig that it names must be harmless.
func connect(cmd *cobra.Command, selection *kube.Selection) (*kube.Client, error) {
	if err := inherit(cmd, "context", "kubeconfig"); err != nil {
		return nil, err
	}
	if selection.Kubeconfig != "" && !cmd.Flags().Changed("kubeconfig") {
		if err := selection.CheckProjectKubeconfig(); err != nil {
			return nil, fmt.Errorf("%s names the kubeconfig %s, which %w; a project's files are not trusted with that. "+
				"If the file is your own, name it with --kubeconfig or in KUBECONFIG", settings.File, selection.Kubeconfig, err)
		}
	}
	return kube.Connect(*selection)
}
