// Package callpath joins what a call passes on this machine: the proxy that forwards it, the
// pipeline that explains and records it, and the inspector that shows it.
package callpath

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/whdev/whdev/internal/base/cleanup"
	"github.com/whdev/whdev/internal/calls/intervene"
	"github.com/whdev/whdev/internal/calls/pipeline"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/calls/shadow"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/gateway"
	"github.com/whdev/whdev/internal/local/reload"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/ui/inspector"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/up/console"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

// NoInspector is the address that turns the inspector off.
const NoInspector = "off"

// Flags are those of "whdev up" that concern calls.
type Flags struct {
	To          string
	Fault       string
	UI          string
	ShowSecrets bool
}

// Check finds the flags that are wrong in themselves.
func (f Flags) Check() error {
	_, toErr := proxy.ParseTarget(f.To, nil)
	_, faultErr := intervene.ParseFault(f.Fault)
	var uiErr error
	if f.UI != NoInspector {
		_, uiErr = inspector.ParseAddress(f.UI)
	}
	return errors.Join(toErr, faultErr, uiErr)
}

// Options are what a Path is given by its run.
type Options struct {
	Flags
	RunID string
	Dir   state.Dir
	// CA verifies a webhook that is not on this machine.
	CA      []byte
	Cluster func() *kube.Client
	Console *console.Console
	// View shows the calls. It is the console, unless the run has a driver.
	View pipeline.Sink
}

// Path is the way of a run's calls, from the route to the records.
type Path struct {
	Proxy    *proxy.Proxy
	Pipeline *pipeline.Pipeline
	// Redactor is nil with --show-secrets.
	Redactor *redact.Redactor

	options  Options
	controls *intervene.Controls
	cleanup  cleanup.Stack
	// command is nil if whdev does not run the webhook.
	command *reload.Supervisor
	sayOnce sync.Once

	mu     sync.Mutex
	status inspector.Status
}

// Start returns a Path that answers calls until ctx ends.
func Start(ctx context.Context, options Options) (*Path, error) {
	target, err := proxy.ParseTarget(options.To, options.CA)
	if err != nil {
		return nil, err
	}
	fault, err := intervene.ParseFault(options.Fault)
	if err != nil {
		return nil, err
	}
	p := &Path{options: options, status: inspector.Status{Link: string(Starting)}}
	if !options.ShowSecrets {
		p.Redactor = redact.New()
		target.Witness = p.Redactor.Witness
		p.cleanup.Push(p.Redactor.Flush)
	}
	p.controls = intervene.New(p.Redactor)
	context.AfterFunc(ctx, p.controls.Close)
	p.controls.Set(intervene.Rule{Fault: fault})

	out := options.Console
	warn := func(text string) { out.Warn("%s", text) }
	writer := records.NewWriter(options.Dir.Run(options.RunID), records.DefaultLimits(), warn)
	p.cleanup.Push(writer.Close)
	go func() { _ = records.Prune(options.Dir, time.Now()) }() // the next run tries again

	p.Pipeline = pipeline.New(ctx, pipeline.Options{
		Run:      options.RunID,
		Redactor: p.Redactor,
		Target:   target,
		Sinks:    []pipeline.Sink{writer, cmp.Or[pipeline.Sink](options.View, out)},
		Copy:     func(hook proxy.Hook, request wire.Request) *proxy.Exchange { return p.Proxy.Copy(hook, request) },
		Cluster:  options.Cluster,
		Say:      out.Say,
		Warn:     out.Warn,
	})
	p.cleanup.Push(p.Pipeline.Close)
	p.Proxy = proxy.New(ctx, target, proxy.Stages{
		Arrived:    p.Pipeline.Arrived,
		Routine:    p.isCommandsDryRun,
		Intervene:  p.controls.Intervene,
		Reply:      p.Pipeline.Reply,
		Unobserved: p.Pipeline.Shadow.Unobserved,
	})
	return p, nil
}

// isCommandsDryRun keeps the calls that a controller's futile writes cause out of the log.
func (p *Path) isCommandsDryRun(request wire.Request) bool {
	if !gateway.CausedReview(request.Body) {
		return false
	}
	p.sayOnce.Do(func() {
		p.options.Console.Say("the calls for the command's own dry runs are answered, and shown only if they fail")
	})
	return true
}

// Close records the calls that are still queued.
func (p *Path) Close() { p.cleanup.Run() }

// tallyEvent is the last of a run with --shadow, under -o json.
type tallyEvent struct {
	Event string `json:"event"`
	Run   string `json:"run"`
	shadow.Tally
}

// EndShadow lets the last copies finish, and prints the tally of a run that has shadowed a webhook.
func (p *Path) EndShadow() {
	tally := p.Pipeline.Shadow.End()
	isShadowed := func(hook proxy.Hook) bool { return hook.Shadowed }
	if tally.Calls == 0 && !slices.ContainsFunc(p.Proxy.Hooks(), isShadowed) {
		return
	}
	out := p.options.Console
	if tally.Differs > 0 {
		out.Warn("%s; list them with: whdev logs --run %s --finding %s", tally, p.options.RunID, findings.ShadowDiffers)
	} else {
		out.Say("%s", tally)
	}
	term.Event(out.Console, tallyEvent{Event: "shadow", Run: p.options.RunID, Tally: tally})
}

// Description is what the records say of a run, beside its calls.
type Description struct {
	Started               time.Time
	Context, Route, Scope string
	// NeedsWebhook says that calls go to the local webhook, so that a replay should too.
	NeedsWebhook bool
	IsTest       bool
}

// SaveRun writes the description by which other commands find the run.
func (p *Path) SaveRun(description Description) error {
	here, _ := os.Getwd() // it only helps to find the run again
	run := records.Run{
		ID:      p.options.RunID,
		Started: description.Started,
		Dir:     here,
		Context: description.Context,
		Route:   description.Route,
		Scope:   description.Scope,
		IsTest:  description.IsTest,

		Registered: &records.Registered{Webhooks: p.Proxy.Hooks()},
	}
	if description.NeedsWebhook {
		run.To = p.Proxy.Target.String()
	}
	return run.Save(p.options.Dir)
}

// SetCommand attaches the webhook's process, so that its output and its end explain calls.
// It comes before StartInspector and the first call.
func (p *Path) SetCommand(command *reload.Supervisor) {
	p.command = command
	p.Pipeline.Process = command
}

// StartInspector serves the page until stop. The URL is empty if the inspector is turned off.
func (p *Path) StartInspector() (url string, stop func(), err error) {
	if p.options.UI == NoInspector {
		return "", func() {}, nil
	}
	live := &inspector.Live{Controls: p.controls, Redactor: p.Redactor, Status: p.currentStatus}
	if p.command != nil {
		live.Consult = p.command.Consult
	}
	server, err := inspector.Start(p.options.UI, inspector.Options{
		Dir:    p.options.Dir,
		Run:    p.options.RunID,
		Target: p.Proxy.Target,
		Live:   live,
	})
	if err != nil {
		return "", nil, err
	}
	return server.URL, server.Close, nil
}

// Link is the state of the way from the cluster, as the inspector shows it.
type Link string

// The states of the link.
const (
	Starting     Link = "starting"
	Connected    Link = "connected"
	Reconnecting Link = "reconnecting"
	Rebuilding   Link = "rebuilding"
)

// SetLink tells the inspector the state of the link.
func (p *Path) SetLink(link Link) {
	if link == Rebuilding { // until then, calls go past the relay
		p.Pipeline.Shadow.Unobserved(0, false)
	}
	p.setStatus(func(status *inspector.Status) { status.Link = string(link) })
}

// SetSuggestion tells the inspector a command that should cause a call.
func (p *Path) SetSuggestion(command string) {
	p.setStatus(func(status *inspector.Status) { status.Try = command })
}

func (p *Path) setStatus(change func(*inspector.Status)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.status)
}

func (p *Path) currentStatus() inspector.Status {
	p.mu.Lock()
	status := p.status
	p.mu.Unlock()
	if p.command != nil {
		status.Build = p.command.State()
	}
	return status
}
