package cli

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/up/launch"
)

// launchFlags say what the COMMAND of "whdev up" gets beside its code.
func launchFlags(flags *pflag.FlagSet, f *launch.Flags) {
	writesFlag(flags, &f.Writes, "allow, and dry-run while its installed workload runs")
	workload := flags.VarPF((*workloadName)(&f.Workload), "workload", "",
		"give COMMAND the env, arguments, files and ServiceAccount of the webhook's pod, or of `deploy/NAME`'s")
	workload.NoOptDefVal = launch.AnyWorkload
	flags.StringVar(&f.Container, "container", "",
		"the pod's container of this `name` (default: the one with the webhook's port)")
	flags.StringArrayVar(&f.Env, "env", nil,
		"set `NAME=VALUE` for COMMAND, over the pod's; repeatable")
	flags.StringArrayVar(&f.Args, "arg", nil,
		"add this `argument` to the pod's, in place of its flag of that name; repeatable")
	flags.BoolVar(&f.KubeconfigFlag, "kubeconfig-flag", false,
		"also give COMMAND its kubeconfig as --kubeconfig=FILE")
	flags.StringArrayVar(&f.Forwards, "forward", nil,
		"let the webhook reach `svc/NAME:PORT` on loopback; repeatable")
	flags.StringVar(&f.EnvFile, "env-file", "",
		"write the pod's variables for an IDE to this `file` (default: one in the run's directory)")
	flags.BoolVar(&f.RealPaths, "real-paths", true,
		"on Linux, show COMMAND the pod's files at their own paths, and forwarded Services by their names")
}

// podFlags are those of launchFlags that any command with a COMMAND has.
func podFlags(flags *pflag.FlagSet, f *launch.Flags) {
	all := pflag.NewFlagSet("launch", pflag.ContinueOnError)
	all.SortFlags = false
	launchFlags(all, f)
	all.VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(processSettings(), flag.Name) {
			flags.AddFlag(flag)
		}
	})
}

// workloadName is the value of --workload, which in whdev.yaml may also be true or false.
type workloadName string

func (w *workloadName) Type() string   { return "workload" }
func (w *workloadName) String() string { return string(*w) }

func (w *workloadName) Set(value string) error {
	switch value {
	case "true":
		value = launch.AnyWorkload
	case "false":
		value = ""
	}
	*w = workloadName(value)
	return nil
}
