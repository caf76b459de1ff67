package cli

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/cli/settings"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/proxy"
)

// This file has the flags that several commands share.

// outputFlags are -o, and -v where a command has it.
type outputFlags struct {
	format  outputFormat
	verbose bool
}

func (o outputFlags) isJSON() bool { return o.format == "json" }

func (o *outputFlags) define(flags *pflag.FlagSet) {
	o.format = "text"
	flags.VarP(&o.format, "output", "o", "text, or json for one object a line")
}

func (o *outputFlags) defineWithVerbose(flags *pflag.FlagSet) {
	o.define(flags)
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "also print each request and response")
}

type outputFormat string

func (o *outputFormat) String() string { return string(*o) }
func (o *outputFormat) Type() string   { return "format" }

func (o *outputFormat) Set(value string) error {
	if value != "text" && value != "json" {
		return errors.New("write text or json")
	}
	*o = outputFormat(value)
	return nil
}

// toFlag's help names fallback as the default that comes before the usual address.
func toFlag(flags *pflag.FlagSet, to *string, fallback string) {
	flags.StringVar(to, "to", "", "the local webhook's `address`: a port, host:port or URL; HTTP or HTTPS "+
		"(default "+fallback+proxy.DefaultAddress+")")
}

func runFlag(flags *pflag.FlagSet, run *string) {
	flags.StringVar(run, "run", "", "the run of this `id` (default: the latest, from this directory if it has one)")
}

func certDirFlag(flags *pflag.FlagSet, dir *string) {
	flags.StringVar(dir, "cert-dir", "",
		"the `directory` for the webhook's tls.crt and tls.key (default: the one that controller-runtime reads)")
}

func writesFlag(flags *pflag.FlagSet, writes *gateway.Writes, byDefault string) {
	flags.Var(writes, "writes",
		"what COMMAND may do to the cluster: allow, or dry-run to change nothing (default "+byDefault+")")
}

func showSecretsFlag(flags *pflag.FlagSet, show *bool) {
	flags.BoolVar(show, "show-secrets", false, "print and record the values of Secrets")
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

// flagsOfUp are what "whdev up" without flags would have here.
func flagsOfUp() (*upFlags, error) {
	asUp := &upFlags{}
	flags := asUp.define()
	file, err := settings.Load(settings.File, flags)
	asUp.Process.Command = file.Command
	return asUp, errors.Join(err, file.Apply(flags))
}
