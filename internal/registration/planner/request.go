package planner

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/webhook/manifests"
	"github.com/whdev/whdev/internal/workload"
)

// crdPrefix marks a target of --intercept as a CRD.
const crdPrefix = "crd/"

var errInterceptOrTap = errors.New("a configuration takes either --intercept, or --tap and --shadow")

// Options are the flags of "whdev up" that say what to register. Decide turns them into a
// registration.Desired, and does so again when whdev.yaml is saved. So Registration.Update must be
// able to apply a change to each, or else Registration.CanBecome must refuse it.
type Options struct {
	manifests.Sources
	Only          []string
	Intercept     []string
	Tap           []string
	Shadow        []string
	Namespaces    []string
	AllNamespaces bool
	Timeout       time.Duration
	InstallCRDs   bool
	Alongside     bool
}

// Check finds options that are wrong in themselves or together.
func (o Options) Check() error {
	isTimeoutInRange := o.Timeout >= time.Second && o.Timeout <= timeouts.MaxWebhookCall
	isAlsoIntercepted := func(tapped string) bool { return slices.Contains(o.Intercept, tapped) }
	switch {
	case o.Timeout != 0 && !isTimeoutInRange:
		return errors.New("--timeout must be from 1s to 30s, the API server's own limit")
	case slices.ContainsFunc(o.Tap, isCRD):
		return errors.New("--tap watches admission webhooks only; use --intercept for a conversion webhook")
	case slices.ContainsFunc(o.Shadow, isCRD):
		return errors.New("--shadow compares admission webhooks only; for a conversion webhook, " +
			"use whdev check or --intercept")
	case slices.ContainsFunc(o.Watched(), isAlsoIntercepted):
		return errInterceptOrTap
	}
	for _, target := range slices.Concat(o.Intercept, o.Watched()) {
		if _, err := workload.ParseRef(target); err != nil && workload.IsRef(target) {
			return err
		}
	}
	return nil
}

// TakesInstalled reports whether the options name something that is installed in the cluster.
func (o Options) TakesInstalled() bool { return len(o.Intercept) > 0 || len(o.Watched()) > 0 }

// Watched are the targets whose installed webhooks go on answering, through the relay.
func (o Options) Watched() []string { return slices.Concat(o.Tap, o.Shadow) }

// Local are the targets whose calls get to the local webhook, if only as copies.
func (o Options) Local() []string { return slices.Concat(o.Intercept, o.Shadow) }

// isCRD reports whether a target of --intercept or --tap names a CRD, and not a webhook configuration.
func isCRD(target string) bool { return strings.HasPrefix(target, crdPrefix) }

// interceptedConfigurations are the targets of --intercept that may stand for admission webhooks.
func (o Options) interceptedConfigurations() []string {
	return slices.DeleteFunc(slices.Clone(o.Intercept), isCRD)
}

// Request is what the user has asked a run to register.
type Request struct {
	Options
	Input *manifests.Input

	// served is what Resolve has found, by the targets that name a workload.
	served map[string]served
	// selection is the part of the input that --only names.
	selection manifests.Selection
	// selectionErr is put off until the cluster is known, since --only may name installed webhooks.
	selectionErr error
}

// NewRequest refuses what is wrong with the input in any cluster.
func NewRequest(options Options, input *manifests.Input) (Request, error) {
	request := Request{Options: options, Input: input}
	request.selection, request.selectionErr = input.Select(options.Only)
	isEmpty := len(request.selection.Configurations) == 0 && len(request.selection.Converted) == 0
	switch {
	case options.TakesInstalled():
		return request, nil
	case request.selectionErr != nil:
		return Request{}, request.selectionErr
	case isEmpty:
		return Request{}, input.NoWebhooks()
	}
	return request, nil
}

// interceptedCRDs are those that --intercept names, and those of its workloads that --only leaves.
func (r Request) interceptedCRDs() (crds []string) {
	for _, target := range r.Intercept {
		if name, found := strings.CutPrefix(target, crdPrefix); found {
			crds = append(crds, name)
		}
		for _, name := range r.served[target].crds {
			if len(r.Only) == 0 || slices.ContainsFunc(r.Only, namesCRD(name)) {
				crds = append(crds, name)
			}
		}
	}
	return crds
}

// namesCRD returns a test for the two ways in which --only may name a CRD.
func namesCRD(crd string) func(string) bool {
	return func(name string) bool { return strings.TrimPrefix(name, crdPrefix) == crd }
}
