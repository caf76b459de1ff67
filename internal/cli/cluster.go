package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/cli/settings"
	"github.com/whdev/whdev/internal/kube"
)

// clusterFlags adds kubectl's flags, apart from those named in except. Help shows the two usual ones.
//
// Only those two can stand in whdev.yaml. That file may have come with a clone,
// and with the others it could send the user's credentials to any server.
func clusterFlags(flags *pflag.FlagSet, selection *kube.Selection, except ...string) {
	usual := map[string]string{
		"kubeconfig": "the kubeconfig `file`, as in kubectl",
		"context":    "the kubeconfig's context to use, by `name`; kubectl's --as, --server and --token work too",
	}
	selection.FlagSet().VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(except, flag.Name) {
			return
		}
		if usage, isUsual := usual[flag.Name]; isUsual {
			flag.Usage = usage
		} else {
			flag.Hidden = true
			settings.MarkCommandLineOnly(flag)
		}
		flags.AddFlag(flag)
	})
}

// clusterChoices are the flags that choose a cluster, and so overrule a sandbox in whdev.yaml.
func clusterChoices() []string { return []string{"kubeconfig", "context", "cluster", "server"} }

// connect opens the cluster that the flags or whdev.yaml select. That file may
// have come with a clone, so a kubeconfig that it names must be harmless.
func connect(cmd *cobra.Command, selection *kube.Selection) (*kube.Client, error) {
	if err := inherit(cmd, "context", "kubeconfig"); err != nil {
		return nil, err
	}
	if err := checkProjectKubeconfig(cmd.Flags(), *selection); err != nil {
		return nil, err
	}
	return kube.Connect(*selection)
}

// checkProjectKubeconfig passes a kubeconfig that the user has named on the command line.
func checkProjectKubeconfig(given *pflag.FlagSet, selection kube.Selection) error {
	isFromSettings := selection.Kubeconfig != "" && !given.Changed("kubeconfig")
	if !isFromSettings {
		return nil
	}
	if err := selection.CheckProjectKubeconfig(); err != nil {
		return fmt.Errorf("%s names the kubeconfig %s, which %w; a project's files are not trusted with that. "+
			"If the file is your own, name it with --kubeconfig or in KUBECONFIG",
			settings.File, selection.Kubeconfig, err)
	}
	return nil
}
