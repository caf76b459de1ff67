package cli

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/registration/inventory"
)

type statusCommand struct {
	*app
	selection kube.Selection
	output    outputFlags
}

func (a *app) newStatus() *cobra.Command {
	c := &statusCommand{app: a}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List the runs in a cluster, alive or dead",
		Args:  cobra.NoArgs,
		RunE:  c.run,
	}
	clusterFlags(cmd.Flags(), &c.selection)
	c.output.define(cmd.Flags())
	return cmd
}

func (c *statusCommand) run(cmd *cobra.Command, _ []string) error {
	found, err := listRuns(cmd, &c.selection)
	if err != nil {
		return err
	}
	if len(found.Runs) == 0 {
		c.say("No runs in context %s.", found.client.ContextName())
		return nil
	}
	return c.print(c.output, func(p printer) error {
		if !p.JSON {
			p.Table(runTable(found.Runs))
			return nil
		}
		for _, run := range found.Runs {
			p.Printf("%s", runLine("run", run))
		}
		return nil
	})
}

// clusterRuns is a cluster's inventory, with who has asked for it.
type clusterRuns struct {
	inventory.Inventory
	client *kube.Client
	user   string
}

func listRuns(cmd *cobra.Command, selection *kube.Selection) (clusterRuns, error) {
	client, err := connect(cmd, selection)
	if err != nil {
		return clusterRuns{}, err
	}
	user, err := client.WhoAmI(cmd.Context())
	if err != nil && !errors.Is(err, kube.ErrBlocked) {
		return clusterRuns{}, err
	}
	found, err := inventory.Take(cmd.Context(), client, localRuns(), inventory.WithCRDs)
	return clusterRuns{Inventory: found, client: client, user: user.Username}, err
}

func runTable(runs []inventory.Run) [][]string {
	const unknown = "?" // a run that has lost its owner ClusterRole has no record
	rows := [][]string{{"RUN", "OWNER", "MACHINE", "AGE", "ROUTE", "SCOPE", "STATE"}}
	for _, run := range runs {
		state := "dead"
		if run.Alive {
			state = "alive"
		}
		rows = append(rows, []string{
			run.ID(),
			cmp.Or(run.Scope.User, unknown),
			cmp.Or(run.Machine, unknown),
			duration.HumanDuration(run.Age),
			cmp.Or(run.Route, unknown),
			cmp.Or(run.Scope.Brief(), unknown),
			state,
		})
	}
	return rows
}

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

// runLine is a run as a line of -o json.
func runLine(event string, run inventory.Run) []byte {
	return records.Line(runEvent{
		Event:   event,
		Run:     run.ID(),
		Owner:   run.Scope.User,
		Machine: run.Machine,
		Started: run.Started,
		Route:   run.Route,
		Scope:   run.Scope.Brief(),
		Alive:   run.Alive,
	})
}
