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

// target is the server that replay or check sends to.
func (s *sender) target(cmd *cobra.Command) (*proxy.Target, error) {
	if cmd.Flags().Changed("to") {
		return parseTarget(s.to)
	}
	dir := localRuns()
	address, origin := s.defaultAddress(dir)
	target, err := parseTarget(address)
	if err != nil || s.process.isWanted() {
		return target, err
	}
	other, isTaken := liveRunAt(dir, target)
	if isTaken && other.ID != s.source.ID && !other.IsFromHere() {
		return nil, fmt.Errorf("%s, %s, belongs to run %s of the project in %s; name this project's webhook with --to",
			target.Address(), origin, other.ID, other.Dir)
	}
	s.say("Sending to %s, %s.", target.Address(), origin)
	return target, nil
}

// defaultAddress is that of this project's live run, of whdev.yaml, or of
// the run that the calls belong to, in that order. Origin says which.
func (s *sender) defaultAddress(dir state.Dir) (address, origin string) {
	run := s.source
	fromSettings := s.to
	isAlive := run.ID != "" && dir.Liveness(run.ID) == state.Alive
	isProjectsLiveRun := isAlive && run.IsFromHere()
	// A command cannot listen where a live run's webhook does.
	wouldClash := isAlive && s.process.isWanted()
	prefersRun := fromSettings == "" || isProjectsLiveRun

	switch {
	case run.To != "" && prefersRun && !wouldClash:
		return run.To, "the address of run " + run.ID
	case fromSettings != "":
		return fromSettings, "the address in whdev.yaml"
	}
	return proxy.DefaultAddress, "the default address"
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
