package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/registration/planner"
)

// recipient is the local webhook that replay, check and audit send to.
type recipient struct {
	*app
	to          string
	showSecrets bool
	output      outputFlags
	process     webhookProcess
	// source is the run that the named calls are from, or else this project's latest.
	source records.Run
}

func (a *app) newRecipient() recipient { return recipient{app: a, process: webhookProcess{app: a}} }

func (r *recipient) define(flags *pflag.FlagSet) {
	toFlag(flags, &r.to, "the run's own, or ")
	r.process.define(flags)
	r.output.defineWithVerbose(flags)
	showSecretsFlag(flags, &r.showSecrets)
}

// reach returns a player for the webhook. With a command it runs that until process.stop,
// which must follow even after an error.
func (r *recipient) reach(cmd *cobra.Command, project planner.Request) (replay.Player, error) {
	var player replay.Player
	if !r.showSecrets {
		player.Redactor = redact.New()
	}
	if r.process.isWanted() {
		if err := r.process.prepare(cmd, project); err != nil {
			return player, err
		}
	}
	target, err := r.target(cmd)
	if err != nil {
		return player, err
	}
	player.Target = target
	if r.process.isWanted() {
		err = r.process.start(cmd.Context(), &player, r.output.verbose)
	}
	return player, err
}
