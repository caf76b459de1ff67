package cli

import "github.com/spf13/cobra"

func (a *app) newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "whdev",
		Short: "Develop Kubernetes admission and conversion webhooks on your own machine",
		Example: `  whdev up -- go run ./cmd                    # in a kubebuilder project
  whdev up --sandbox --mutate pods=/mutate    # with no cluster and no manifest
  whdev doctor                                # what is broken in this cluster?`,
		Version:       a.version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if a.isKubectlPlugin {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl whdev"}
	}
	addGroup(root, "Run:", a.newUp(), a.newStatus(), a.newDown(), a.newCerts())
	addGroup(root, "Work on calls:", a.newLogs(), a.newShow(), a.newReplay(), a.newCheck(), a.newUI())
	addGroup(root, "Before a change ships:", a.newTest(), a.newAudit())
	addGroup(root, "Diagnose:", a.newDoctor(), a.newWhy())
	root.AddCommand(a.newVersion(), a.newWatchdogHelper(), a.newSandboxHelper(), a.newRealPathsHelper())
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
		addFlagCompletions(command)
		root.AddCommand(command)
	}
}
