package cli

import (
	"context"
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/cli/settings"
	"github.com/whdev/whdev/internal/up"
	"github.com/whdev/whdev/internal/workload"
)

// upGCPercent is above Go's default, with which a heap of a few megabytes is collected all the time.
const upGCPercent = 150

func (a *app) newUp() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up [flags] [-- COMMAND...]",
		Short: "Send a cluster's webhook calls to this machine, until Ctrl-C",
		Long: `Register temporary webhooks, carry their calls to a webhook on this machine, and explain each call.
With COMMAND, also run that webhook and reload it on each save. ` + settings.File + ` may hold any of these flags.`,
		Example: `  whdev up -- go run ./cmd
  whdev up -f ./chart --values dev.yaml -n dev
  whdev up --sandbox --mutate pods=/mutate --to 8080 -- python app.py
  whdev up --intercept my-mutating-webhook-configuration
  whdev up --intercept deploy/my-operator --workload -- go run ./cmd
  whdev up --shadow deploy/my-operator --workload -- go run ./cmd`,
		RunE: a.runUp,
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().AddFlagSet(new(upFlags).define())
	return cmd
}

func (a *app) runUp(cmd *cobra.Command, args []string) error {
	own, command := splitCommand(cmd, args)
	if err := takeOptionalValues(cmd.Flags(), own); err != nil {
		return err
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(upGCPercent)
	}
	read := func() (*upFlags, error) { return readUpFlags(cmd.Flags(), command) }
	return a.runLive(cmd.Context(), read, func(ctx context.Context, flags *upFlags, env up.Environment) error {
		return up.Run(ctx, flags.Options, env)
	})
}

// takeOptionalValues refuses arguments, apart from values for --timeout and --workload. Those
// flags need no value, so one that follows after a space arrives as an argument.
func takeOptionalValues(flags *pflag.FlagSet, args []string) error {
	if name, found := flagThatTookTheDashes(flags); found && len(args) > 0 {
		return usagef("--%s needs a value, and has taken the -- for it", name)
	}
	var taken []string
	for _, arg := range args {
		name := optionalFlagFor(arg)
		if !flags.Changed(name) || slices.Contains(taken, name) {
			return usagef("%q is no flag; name manifests with -f, and put the webhook's command after --", arg)
		}
		taken = append(taken, name)
		if err := flags.Set(name, arg); err != nil {
			return err
		}
	}
	return nil
}

// optionalFlagFor is the flag that a value could be for, or "".
func optionalFlagFor(value string) string {
	switch {
	case new(seconds).Set(value) == nil:
		return "timeout"
	case workload.IsRef(value):
		return "workload"
	}
	return ""
}

func flagThatTookTheDashes(flags *pflag.FlagSet) (name string, found bool) {
	flags.Visit(func(flag *pflag.Flag) {
		list, isList := flag.Value.(pflag.SliceValue)
		isInList := isList && slices.Contains(list.GetSlice(), "--")
		if isInList || flag.Value.String() == "--" {
			name = flag.Name
		}
	})
	return name, name != ""
}
