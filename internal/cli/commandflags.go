package cli

import (
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/up/localwebhook"
)

// commandFlags say how "whdev up" builds and reloads COMMAND.
func commandFlags(flags *pflag.FlagSet, command *localwebhook.CommandFlags) {
	flags.StringVar(&command.Build, "build", "",
		"a shell `command` that builds while the old process serves (automatic for go run)")
	flags.StringVar(&command.Generate, "generate", "",
		"a shell `command` that writes code and manifests; it runs first, and before a build if its inputs changed")
	flags.StringArrayVar(&command.Watch, "watch", nil,
		"reload when this `path` changes; repeatable (default: the working directory)")
	flags.StringArrayVar(&command.Ignore, "ignore", nil,
		"do not reload for this .gitignore `pattern`; repeatable")
	flags.StringArrayVar(&command.Mute, "mute", nil,
		"do not show the lines of COMMAND's output that match this `regexp`, or '.*' for all; repeatable")
}
