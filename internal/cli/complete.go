package cli

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/ui/term"
)

const (
	// completionTimeout is as long as a user waits at a Tab.
	completionTimeout = 2 * time.Second
	// offeredCalls is how many of the latest calls are offered.
	offeredCalls = 30
)

// A completer offers nothing where it meets an error: a shell has no place to show one.
type completer func(context.Context, *cobra.Command) []string

func (c completer) complete(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	return c(ctx, cmd), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

func addFlagCompletions(cmd *cobra.Command) {
	byFlag := map[string]completer{
		"context":         offerContexts,
		"export":          offer("case", "fixture", "curl", "review"),
		"fault":           offer("drop", "500", "deny", "delay"),
		"intercept":       offerConfigurations,
		"namespace":       offerNamespaces,
		"operation":       offer("CREATE", "UPDATE", "DELETE", "CONNECT"),
		"output":          offer("text", "json"),
		"relay-namespace": offerNamespaces,
		"route":           offer("auto", "relay", "direct"),
		"run":             offerRecordedRuns,
		"shadow":          offerConfigurations,
		"finding":         offerFindingCodes,
		"tap":             offerConfigurations,
		"verdict":         offer(verdicts()...),
		"writes":          offer("allow", "dry-run"),
	}
	for name, choices := range byFlag {
		_ = cmd.RegisterFlagCompletionFunc(name, choices.complete) // it fails for a flag that the command lacks
	}
}

func offer(choices ...string) completer {
	return func(context.Context, *cobra.Command) []string { return choices }
}

func offerFindingCodes(context.Context, *cobra.Command) (codes []string) {
	for _, code := range findings.Codes() {
		codes = append(codes, string(code))
	}
	return codes
}

// typedSelection has the cluster flags that are on the command line so far.
func typedSelection(cmd *cobra.Command) kube.Selection {
	var selection kube.Selection
	typed := pflag.NewFlagSet("typed", pflag.ContinueOnError)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		isWhysOwn := strings.HasPrefix(flag.Name, "as") && !flag.Hidden
		if !isWhysOwn {
			typed.AddFlag(flag)
		}
	})
	_ = copyGiven(typed, selection.FlagSet()) // the values were parsed once already
	return selection
}

func offerContexts(_ context.Context, cmd *cobra.Command) []string {
	config, _ := typedSelection(cmd).Loader().RawConfig()
	return slices.Sorted(maps.Keys(config.Contexts))
}

func offerNamespaces(ctx context.Context, cmd *cobra.Command) (names []string) {
	client, err := kube.Connect(typedSelection(cmd))
	if err != nil {
		return nil
	}
	list, err := kube.ListMetadata(ctx, client.Request(http.MethodGet, "/api/v1/namespaces"))
	if err != nil {
		return nil
	}
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names
}

func offerConfigurations(ctx context.Context, cmd *cobra.Command) (names []string) {
	client, err := kube.Connect(typedSelection(cmd))
	if err != nil {
		return nil
	}
	all, _ := inventory.Configurations(ctx, client)
	for _, c := range (inventory.Inventory{Configurations: all}).Installed() {
		if !slices.Contains(names, c.Name) {
			names = append(names, c.Name)
		}
	}
	return names
}

func offerClusterRuns(ctx context.Context, cmd *cobra.Command) (ids []string) {
	client, err := kube.Connect(typedSelection(cmd))
	if err != nil {
		return nil
	}
	found, _ := inventory.Take(ctx, client, localRuns(), inventory.WithoutCRDs)
	for _, run := range found.Runs {
		ids = append(ids, cobra.CompletionWithDesc(run.ID(), term.Clean(run.Scope.User+" on "+run.Machine)))
	}
	return ids
}

func offerRecordedRuns(context.Context, *cobra.Command) (ids []string) {
	all, _ := records.Runs(localRuns())
	for _, run := range all {
		ids = append(ids, cobra.CompletionWithDesc(run.ID, run.Started.Local().Format(time.DateTime)))
	}
	return ids
}

// offerCalls offers the latest first.
func offerCalls(_ context.Context, cmd *cobra.Command) []string {
	runID, _ := cmd.Flags().GetString("run") // each command that takes a call has that flag
	dir, run, err := findRun(runID)
	if err != nil {
		return []string{"last"}
	}
	var ids []string
	collect := func(entry records.Entry) error {
		description := term.Clean(fmt.Sprint(entry.Operation, " ", entry.Object(), " ", entry.Verdict))
		ids = append(ids, cobra.CompletionWithDesc(fmt.Sprint(entry.ID), description))
		ids = ids[max(0, len(ids)-offeredCalls):]
		return nil
	}
	_ = records.NewRecentReader(dir, run.ID).Read(collect, func(*records.Update) {})
	slices.Reverse(ids)
	return append([]string{"last"}, ids...)
}
