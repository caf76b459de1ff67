package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/proxy"
)

// parseTarget loads whdev's CA only for a server that is not on this machine.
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

// target is the server that replay, check or audit sends to.
func (r *recipient) target(cmd *cobra.Command) (*proxy.Target, error) {
	if cmd.Flags().Changed("to") {
		return parseTarget(r.to)
	}
	dir := localRuns()
	address, origin := r.defaultAddress(dir)
	target, err := parseTarget(address)
	if err != nil || r.process.isWanted() {
		return target, err
	}
	other, isTaken := liveRunAt(dir, target)
	if isTaken && other.ID != r.source.ID && !other.IsFromHere() {
		return nil, fmt.Errorf("%s, %s, belongs to run %s of the project in %s; name this project's webhook with --to",
			target.Address(), origin, other.ID, other.Dir)
	}
	r.say("Sending to %s, %s.", target.Address(), origin)
	return target, nil
}

// defaultAddress is that of this project's live run, of whdev.yaml, or of
// the run that the calls belong to, in that order. Origin says which.
func (r *recipient) defaultAddress(dir state.Dir) (address, origin string) {
	run := r.source
	fromSettings := r.to
	isAlive := run.ID != "" && dir.Liveness(run.ID) == state.Alive
	isProjectsLiveRun := isAlive && run.IsFromHere()
	// A command cannot listen where a live run's webhook does.
	wouldClash := isAlive && r.process.isWanted()
	prefersRun := fromSettings == "" || isProjectsLiveRun

	switch {
	case fromSettings == "" && r.process.podPort() != "":
		return r.process.podPort(), "the pod's port"
	case run.To != "" && prefersRun && !wouldClash:
		return run.To, "the address of run " + run.ID
	case fromSettings != "":
		return fromSettings, "the address in whdev.yaml"
	}
	return proxy.DefaultAddress, "the default address"
}

// isRunning reports whether something listens where calls would go without a command.
func (r *recipient) isRunning(cmd *cobra.Command) bool {
	address := r.to
	if !cmd.Flags().Changed("to") {
		address, _ = r.defaultAddress(localRuns())
	}
	target, err := parseTarget(address)
	if err != nil {
		return false
	}
	return !target.Loopback() || target.Listening(cmd.Context()) // no command could listen on another machine
}

func liveRunAt(dir state.Dir, target *proxy.Target) (records.Run, bool) {
	all, _ := records.Runs(dir) // what cannot be listed claims nothing
	for _, run := range all {
		if run.To == "" || dir.Liveness(run.ID) != state.Alive {
			continue
		}
		if theirs, err := proxy.ParseTarget(run.To, nil); err == nil && theirs.Identity() == target.Identity() {
			return run, true
		}
	}
	return records.Run{}, false
}
