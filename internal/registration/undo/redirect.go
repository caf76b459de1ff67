package undo

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
)

// Redirect records how a run changed a CRD's conversion. It is written in the
// same patch as the change.
type Redirect struct {
	Version    int    `json:"version"`
	Generation string `json:"tag"`
	// Original is spec.conversion as it was.
	Original Conversion `json:"original"`
	// Ours is the clientConfig that the run put there.
	Ours ClientConfig `json:"ours"`
	// Annotations asked an injector to overwrite the caBundle, and are set aside.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Served are the versions that the CRD serves only while the run converts them.
	Served []string `json:"served,omitempty"`
	// LastApplied is the text that the run put into kubectl's last-applied annotation.
	LastApplied string `json:"lastApplied,omitempty"`
	// Managers had the fields that the run changed, and get them back.
	Managers []ManagedFields `json:"managers,omitempty"`
}

// ParseRedirect reads a stored Redirect.
func ParseRedirect(stored string) (Redirect, error) {
	var redirect Redirect
	if err := json.Unmarshal([]byte(stored), &redirect); err != nil {
		return Redirect{}, fmt.Errorf("the %s annotation is damaged: %w", names.RedirectAnnotation, err)
	}
	if err := checkVersion(redirect.Version); err != nil {
		return Redirect{}, err
	}
	if !names.IsGeneration(redirect.Generation) {
		return Redirect{}, fmt.Errorf("the %s annotation is damaged: %q names no run",
			names.RedirectAnnotation, redirect.Generation)
	}
	return redirect, nil
}

// restoreCRD takes two writes: one puts the spec back, and one hands its fields
// back. The annotation goes with the second, so that either can be done again.
func restoreCRD(ctx context.Context, api rawclient.API, name, generation string) error {
	edit := func(change func(Redirect, *CRD) []rawclient.Op) error {
		return rawclient.Edit(ctx, api, names.CRDPath(name), func(crd *CRD) ([]rawclient.Op, error) {
			stored, isRedirected := crd.Metadata.Annotations[names.RedirectAnnotation]
			if !isRedirected {
				return nil, nil
			}
			redirect, err := ParseRedirect(stored)
			if err != nil || redirect.Generation != generation {
				return nil, err
			}
			return change(redirect, crd), nil
		})
	}
	err := edit(Redirect.restoreSpec)
	if rawclient.HasCode(err, http.StatusUnprocessableEntity) {
		err = edit(Redirect.restoreSpecWithoutBundle)
	}
	if err == nil {
		err = edit(Redirect.restoreManagers)
	}
	if rawclient.IgnoreNotFound(err) != nil {
		return fmt.Errorf("restoring the conversion of %s: %w", name, err)
	}
	return nil
}

func (r Redirect) restoreSpec(crd *CRD) (ops []rawclient.Op) {
	current := crd.Spec.Conversion
	stillLeadsToRun := current.Webhook != nil && current.Webhook.ClientConfig.SameTarget(r.Ours)
	if stillLeadsToRun {
		ops, _ = crd.Serve(r.Served, false)
	}
	ops = append(ops, rawclient.Set("/spec/conversion", r.reverse(current)))
	ops = append(ops, r.restoreLastApplied(crd)...)
	for key, value := range r.Annotations {
		if _, rewritten := crd.Metadata.Annotations[key]; !rewritten {
			ops = append(ops, rawclient.Set(rawclient.AnnotationPath(key), value))
		}
	}
	return ops
}

// restoreSpecWithoutBundle is for an original caBundle that was a placeholder,
// which may not replace a valid one.
func (r Redirect) restoreSpecWithoutBundle(crd *CRD) []rawclient.Op {
	if r.Original.Webhook != nil {
		r.Original.Webhook.ClientConfig.CABundle = nil
	}
	return r.restoreSpec(crd)
}

func (r Redirect) restoreManagers(crd *CRD) []rawclient.Op {
	ops := []rawclient.Op{rawclient.Remove(rawclient.AnnotationPath(names.RedirectAnnotation))}
	if entries := crd.Metadata.ManagedFields; len(entries) > 0 {
		ops = append(ops, setManagedFields(handOver(entries, r.formerManagers)))
	}
	return ops
}

// reverse takes back each part of the change that is still as the run left it.
func (r Redirect) reverse(current Conversion) Conversion {
	if current.Webhook == nil {
		return current
	}
	now := &current.Webhook.ClientConfig
	var was ClientConfig
	if r.Original.Webhook != nil {
		was = r.Original.Webhook.ClientConfig
	}
	if now.SameTarget(r.Ours) {
		if r.Original.Webhook == nil {
			return r.Original
		}
		now.URL = was.URL
		now.Service = was.Service
	} else if now.hasPathOf(r.Ours) { // a patch has set the Service's name alone
		now.Service.Path = cmp.Or(was.Service, &Service{}).Path
	}
	if bytes.Equal(now.CABundle, r.Ours.CABundle) {
		now.CABundle = was.CABundle
	}
	return current
}
