package up

import (
	"github.com/whdev/whdev/internal/calls/pipeline"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/sandbox"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/registration/watchdog"
	"github.com/whdev/whdev/internal/up/callpath"
	"github.com/whdev/whdev/internal/up/session"
)

// Driver makes the requests to a run's sandbox in place of a user, as "whdev test" does. Such a run prints
// no banner, has no kube-controller-manager and is not rebuilt.
// The driver ends it through its context.
type Driver interface {
	// Sink gets the calls in place of the console.
	pipeline.Sink
	// Start comes when the run is ready, and again after a save of the input. It does not wait.
	Start(Ready)
	// Stop comes before a save is applied, and before the end. It returns once the sandbox is left alone.
	Stop()
	// Reloaded is told that new code serves. It does not wait.
	Reloaded()
}

// Driving says how a run is driven. The zero value leaves it to the user.
type Driving struct {
	Driver Driver
	// Once leaves saves unnoticed.
	Once bool
	// IsOwnFile tells the driver's own files, whose save reloads nothing.
	IsOwnFile func(path string) bool
}

// Ready is what a driver gets to work with.
type Ready struct {
	RunID      string
	Dir        state.Dir
	Sandbox    *sandbox.Sandbox
	Kubeconfig string
	Client     *kube.Client
	Discovery  *kube.Discovery
	Calls      *callpath.Path
	Watchdog   *watchdog.Watchdog
	// PauseWrites keeps the command from changing the sandbox until resume, unless --writes is given.
	PauseWrites func() (resume func())
	// Remarks are the findings on the input.
	Remarks []findings.Finding
}

func (r *run) isDriven() bool { return r.env.Driver != nil }

func (r *run) startDriver(s *session.Session) {
	if !r.isDriven() {
		return
	}
	r.env.Driver.Start(Ready{
		RunID:       r.id,
		Dir:         r.dir,
		Sandbox:     r.sandbox,
		Kubeconfig:  r.sandboxKubeconfig(),
		Client:      s.Planner.Client,
		Discovery:   s.Desired.Discovery.With(r.input.Request.Input.CRDs),
		Calls:       r.calls,
		Watchdog:    r.watchdog,
		PauseWrites: r.launch.PauseWrites,
		Remarks:     s.Remarks,
	})
}

func (r *run) stopDriver() {
	if r.isDriven() {
		r.env.Driver.Stop()
	}
}

// reloaded tells how the new code does: on all that a driver has, or else on the latest refused calls.
func (r *run) reloaded() {
	if r.isDriven() {
		r.env.Driver.Reloaded()
	} else {
		go r.calls.Pipeline.Rerun()
	}
}
