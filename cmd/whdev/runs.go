package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/ui/term"
)

type runEvent struct {
	Event   string    `json:"event"`
	Run     string    `json:"run"`
	Owner   string    `json:"owner"`
	Machine string    `json:"machine"`
	Started time.Time `json:"started,omitzero"`
	Route   string    `json:"route"`
	Scope   string    `json:"scope"`
	Alive   bool      `json:"alive"`
}

func eventOf(event string, run inventory.Run) []byte {
	return records.Line(runEvent{event, run.ID(), run.Scope.User, run.Machine, run.Started, run.Route, run.Scope.Brief(), run.Alive})
}

// survey connects, and returns the user with the cluster's runs.
func survey(cmd *cobra.Command, selection *kube.Selection) (client *kube.Client, user string, found inventory.Inventory, err error) {
	if client, err = connect(cmd, selection); err != nil {
		return nil, "", found, err
	}
	who, err := client.WhoAmI(cmd.Context())
	if err != nil && !errors.Is(err, kube.ErrBlocked) {
		return nil, "", found, err
	}
	local, _ := state.Locate() // without it, every run is judged by its heartbeat
	found, err = inventory.Take(cmd.Context(), client, local, inventory.WithCRDs)
	return client, who.Username, found, err
}

func newStatus() *cobra.Command {
	var selection kube.Selection
	var output outputFormat
	cmd := &cobra.Command{
		Use: "status", Short: "List the runs in a cluster, alive or dead", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, _, found, err := survey(cmd, &selection)
			if err != nil {
				return err
			}
			if len(found.Runs) == 0 {
				say("No runs in context %s.", client.Selection.Context)
				return nil
			}
			return printing(output, false, func(p *term.Printer, _ func() error) error {
				rows := [][]string{{"RUN", "OWNER", "MACHINE", "AGE", "ROUTE", "SCOPE", "STATE"}}
				for _, run := range found.Runs {
					if p.JSON {
						p.Printf("%s", eventOf("run", run))
					}
					rows = append(rows, []string{
						run.ID(), cmp.Or(run.Scope.User, "?"), cmp.Or(run.Machine, "?"), duration.HumanDuration(run.Age), cmp.Or(run.Route, "?"),
						cmp.Or(run.Scope.Brief(), "?"), map[bool]string{true: "alive", false: "dead"}[run.Alive],
					})
				}
				p.Table(rows)
				return nil
			})
		},
	}
	clusterFlags(cmd.Flags(), &selection)
	outputFlag(cmd.Flags(), &output)
	return cmd
}

func newDown() *cobra.Command {
	var selection kube.Selection
	var output outputFormat
	cmd := &cobra.Command{
		Use: "down [RUN]", Short: "Remove every dead run from a cluster, or one run even if it is alive", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, user, found, err := survey(cmd, &selection)
			if err != nil {
				return err
			}
			doomed := slices.DeleteFunc(slices.Clone(found.Runs), func(run inventory.Run) bool {
				return len(args) == 0 && run.Alive || len(args) == 1 && run.ID() != args[0]
			})
			if len(doomed) == 0 && len(args) == 1 {
				return fmt.Errorf("context %s has no run %q; whdev status lists its runs", client.Selection.Context, args[0])
			} else if len(doomed) == 0 {
				say("No dead runs in context %s, and %s.", client.Selection.Context, words.Count(len(found.Runs), "live run"))
			}
			return printing(output, false, func(p *term.Printer, _ func() error) (all error) {
				for _, run := range doomed {
					foreign, err := run.Remove(cmd.Context(), client, user)
					if len(foreign) > 0 {
						say("The undo plan of run %s also names %s, which is not the run's own and stays.", run.ID(), words.List(foreign))
					}
					if err != nil {
						all = errors.Join(all, err)
					} else if p.JSON {
						p.Printf("%s", eventOf("removed", run))
					} else {
						p.Printf("removed run %s\n", term.Clean(run.ID()))
					}
				}
				return errors.Join(all, registration.Repair(cmd.Context(), client, found.CRDs, func(message string) { say("%s.", message) }))
			})
		},
	}
	clusterFlags(cmd.Flags(), &selection)
	outputFlag(cmd.Flags(), &output)
	return cmd
}
