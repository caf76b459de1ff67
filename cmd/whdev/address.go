package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/proxy"
)

func parseTarget(address string) (*proxy.Target, error) {
	target, err := proxy.ParseTarget(address, nil)
	if err != nil {
		return nil, usageError{err}
	}
	if target.Loopback() {
		return target, nil
	}
	ca, err := loadCA()
	if err != nil {
		return nil, err
	}
	return proxy.ParseTarget(address, ca.PEM)
}

// target is the server that replay or check sends to: that of --to, of this
// project's live run, of whdev.yaml, or of the run that the calls belong to.
func (o *localFlags) target(cmd *cobra.Command, hasCommand bool) (*proxy.Target, error) {
	if cmd.Flags().Changed("to") {
		return parseTarget(o.to)
	}
	dir, _ := state.Locate() // without it there are no runs
	run, source := o.source, "the default address"
	alive := run.ID != "" && dir.Liveness(run.ID) == state.Alive
	switch {
	case alive && hasCommand: // that address is taken
	case run.To != "" && (o.to == "" || alive && run.IsFromHere()):
		o.to, source = run.To, "the address of run "+run.ID
	}
	if o.to != "" && o.to != run.To {
		source = "the address in whdev.yaml"
	}
	target, err := parseTarget(cmp.Or(o.to, proxy.DefaultAddress))
	if err != nil || hasCommand {
		return target, err
	}
	if other, taken := liveRunAt(dir, target); taken && other.ID != run.ID && !other.IsFromHere() {
		return nil, fmt.Errorf("%s, %s, belongs to run %s of the project in %s; name this project's webhook with --to",
			target.Address(), source, other.ID, other.Dir)
	}
	say("Sending to %s, %s.", target.Address(), source)
	return target, nil
}

func liveRunAt(dir state.Dir, target *proxy.Target) (records.Run, bool) {
	all, _ := records.Runs(dir) // what cannot be listed claims nothing
	at := slices.IndexFunc(all, func(run records.Run) bool {
		if run.To == "" || dir.Liveness(run.ID) != state.Alive {
			return false
		}
		theirs, err := proxy.ParseTarget(run.To, nil)
		return err == nil && theirs.Identity() == target.Identity()
	})
	if at < 0 {
		return records.Run{}, false
	}
	return all[at], true
}
