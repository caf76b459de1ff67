package cli

import (
	"context"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/cli/settings"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/up"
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
  helm template ./chart | whdev up -f - -n dev
  whdev up --sandbox --mutate pods=/mutate --to 8080 -- python app.py
  whdev up --intercept my-mutating-webhook-configuration`,
		RunE: a.runUp,
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().AddFlagSet(new(upFlags).define())
	return cmd
}

func (a *app) runUp(cmd *cobra.Command, args []string) error {
	own, command := splitCommand(cmd, args)
	if err := takeTimeoutValue(cmd.Flags(), own); err != nil {
		return err
	}
	flags, err := readUpFlags(cmd.Flags(), command)
	if err != nil {
		return err
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(upGCPercent)
	}

	console := term.NewConsole(a.stdout, a.stderr, flags.output.isJSON(), flags.output.verbose)
	defer console.Close()
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	go func() {
		<-console.Broken()
		cancel()
	}()
	return up.Run(ctx, flags.Options, up.Environment{
		Console:  console,
		Stdin:    a.stdin,
		Version:  a.version,
		Settings: settings.File,
		Reread: func() (up.Options, error) {
			again, err := readUpFlags(cmd.Flags(), command)
			if err != nil {
				return up.Options{}, err
			}
			return again.Options, nil
		},
	})
}

// takeTimeoutValue refuses arguments, apart from a value for --timeout. That flag
// needs no value, so one that follows it after a space arrives as an argument.
func takeTimeoutValue(flags *pflag.FlagSet, args []string) error {
	if len(args) == 0 {
		return nil
	}
	isDuration := new(seconds).Set(args[0]) == nil
	if len(args) == 1 && isDuration && flags.Changed("timeout") {
		return flags.Set("timeout", args[0])
	}
	return usagef("%q is no flag; name manifests with -f, and put the webhook's command after --", args[0])
}
