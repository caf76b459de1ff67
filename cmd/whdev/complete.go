package main

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/ui/term"
)

// A completer offers nothing where it meets an error: a shell has no place to show one.
type completer func(context.Context, *cobra.Command) []string

func (c completer) complete(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	return c(ctx, cmd), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

func oneOf(choices ...string) completer {
	return func(context.Context, *cobra.Command) []string { return choices }
}

func addCompletions(cmd *cobra.Command) {
	for name, offer := range map[string]completer{
		"context": contexts, "namespace": namespaces, "relay-namespace": namespaces, "intercept": configurations, "tap": configurations, "run": recordedRuns,
		"output": oneOf("text", "json"), "route": oneOf("auto", "relay", "direct"), "verdict": oneOf(verdicts()...), "export": oneOf("fixture", "curl", "review"),
		"writes": oneOf("allow", "dry-run"), "fault": oneOf("drop", "500", "deny", "delay"), "operation": oneOf("CREATE", "UPDATE", "DELETE", "CONNECT"),
	} {
		_ = cmd.RegisterFlagCompletionFunc(name, offer.complete) // it fails for a flag that the command lacks
	}
	if offer, ok := map[string]completer{"show": calls, "replay": calls, "check": calls, "down": clusterRuns, "doctor": configurations}[cmd.Name()]; ok {
		cmd.ValidArgsFunction = offer.complete
	}
}

func flagValue(cmd *cobra.Command, name string) string {
	value, _ := cmd.Flags().GetString(name) // empty for a flag that the command lacks
	return value
}

func selected(cmd *cobra.Command) kube.Selection {
	return kube.Selection{Kubeconfig: flagValue(cmd, "kubeconfig"), Context: flagValue(cmd, "context")}
}

func contexts(_ context.Context, cmd *cobra.Command) []string {
	config, _ := selected(cmd).Loader().RawConfig()
	return slices.Sorted(maps.Keys(config.Contexts))
}

func namespaces(ctx context.Context, cmd *cobra.Command) (found []string) {
	if client, err := kube.Connect(selected(cmd)); err == nil {
		if list, err := kube.ListMetadata(ctx, client.Request(http.MethodGet, "/api/v1/namespaces")); err == nil {
			for _, item := range list.Items {
				found = append(found, item.Name)
			}
		}
	}
	return found
}

func configurations(ctx context.Context, cmd *cobra.Command) (found []string) {
	if client, err := kube.Connect(selected(cmd)); err == nil {
		installed, _ := inventory.Configurations(ctx, client)
		for _, c := range installed {
			if names.GenerationIn(c.Labels) == "" && !slices.Contains(found, c.Name) {
				found = append(found, c.Name)
			}
		}
	}
	return found
}

func clusterRuns(ctx context.Context, cmd *cobra.Command) (ids []string) {
	if client, err := kube.Connect(selected(cmd)); err == nil {
		found, _ := inventory.Take(ctx, client, "", inventory.WithoutCRDs)
		for _, run := range found.Runs {
			ids = append(ids, cobra.CompletionWithDesc(run.ID(), term.Clean(run.Scope.User+" on "+run.Machine)))
		}
	}
	return ids
}

func recordedRuns(context.Context, *cobra.Command) (ids []string) {
	dir, _ := state.Locate()
	all, _ := records.Runs(dir)
	for _, run := range all {
		ids = append(ids, cobra.CompletionWithDesc(run.ID, run.Started.Local().Format(time.DateTime)))
	}
	return ids
}

func calls(_ context.Context, cmd *cobra.Command) (ids []string) {
	const most = 30
	if dir, run, err := findRun(flagValue(cmd, "run")); err == nil {
		_ = records.NewRecentReader(dir, run.ID).Read(func(e records.Entry) error {
			ids = append(ids[max(0, len(ids)-most):], cobra.CompletionWithDesc(fmt.Sprint(e.ID), term.Clean(fmt.Sprint(e.Operation, " ", e.Object(), " ", e.Verdict))))
			return nil
		}, func(*records.Update) {})
	}
	slices.Reverse(ids)
	return append([]string{"last"}, ids...)
}
