package cli

import (
	"cmp"
	"time"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/local/state"
)

// This file opens what whdev keeps on this machine.

// localRuns tells which runs have ended on this machine. If its directory cannot
// be found there are none, and every run is judged by its heartbeat.
func localRuns() state.Dir {
	dir, _ := state.Locate()
	return dir
}

func findRun(id string) (state.Dir, records.Run, error) {
	dir, err := state.Locate()
	if err != nil {
		return dir, records.Run{}, err
	}
	run, err := records.FindRun(dir, id)
	return dir, run, err
}

func loadCA() (*certs.CA, error) {
	dir, err := state.Locate()
	if err != nil {
		return nil, err
	}
	return certs.LoadCA(dir.CA(), time.Now())
}

func ensureCerts(dir string, hosts ...string) (certs.Receipt, error) {
	ca, err := loadCA()
	if err != nil {
		return certs.Receipt{}, err
	}
	return ca.Ensure(cmp.Or(dir, certs.DefaultDir()), time.Now(), hosts...)
}
