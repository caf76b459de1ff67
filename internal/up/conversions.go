package up

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/cluster"
	"github.com/whdev/whdev/internal/manifests"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/runs"
	"github.com/whdev/whdev/internal/undo"
	"github.com/whdev/whdev/internal/words"
)

func (d *decision) installCRDs(ctx context.Context) error {
	installed, err := registration.InstallCRDs(ctx, d.client, d.input.CRDs, d.run.Sandbox, d.interceptedCRDs())
	if len(installed.Created) > 0 && !d.run.Sandbox {
		d.run.console.Say("installed %s, which will stay: %s", words.Count(len(installed.Created), "CRD"), words.List(installed.Created))
	}
	for _, name := range installed.Narrowed {
		d.run.console.Say("%s has no conversion webhook in the cluster, so %s", name, registration.ServesOnlyStorage)
	}
	return err
}

func (d *decision) pickConversions(ctx context.Context, converted []manifests.CRD) error {
	asked := d.interceptedCRDs()
	for _, name := range asked {
		if !slices.ContainsFunc(converted, func(crd manifests.CRD) bool { return crd.Name == name }) {
			converted = append(converted, manifests.CRD{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
	}
	var passedOver []string
	for _, given := range converted {
		objection, err := d.pickConversion(ctx, &given, slices.Contains(asked, given.Name))
		if err != nil {
			return err
		}
		if objection != "" {
			passedOver = append(passedOver, fmt.Sprintf("the conversions of %s stay as they are: %s", given.Name, objection))
		}
	}
	if len(d.wanted.Configurations())+len(d.wanted.Conversions) == 0 {
		return errors.New(strings.Join(append([]string{"there is nothing to register"}, passedOver...), "; "))
	}
	for _, remark := range passedOver {
		d.run.warnOnce("%s", remark)
	}
	return nil
}

func (d *decision) pickConversion(ctx context.Context, given *manifests.CRD, asked bool) (objection string, err error) {
	installed, err := d.installedCRD(ctx, given.Name)
	switch {
	case apierrors.IsNotFound(err) && asked:
		return "", fmt.Errorf("--intercept crd/%s: no such CRD is installed; give its full name, as in widgets.example.com", given.Name)
	case apierrors.IsNotFound(err):
		return "it is not installed; apply it, or pass --install-crds", nil
	case err != nil:
		return "", fmt.Errorf("reading the CRD %s: %w", given.Name, err)
	}
	holder := registration.Holder(installed.Annotations)
	if holder == d.tag {
		installed, holder = registration.BeforeRedirect(installed), ""
	}
	if !asked || holder != "" {
		objection = registration.Objection(ctx, d.client, installed, d.wanted.Scope)
	}
	conversion, ok := registration.ConversionOf(given, installed)
	switch {
	case asked && objection != "":
		return "", errors.New(objection)
	case !ok:
		return "", fmt.Errorf("--intercept crd/%s: it has no conversion webhook; pass -f with a version of the CRD that has", given.Name)
	case objection != "":
		return objection, nil
	}
	conversion = conversion.Within(ctx, d.client, d.wanted.Scope, given, installed)
	if len(conversion.Serve) > 0 {
		d.wanted.Catalog = d.wanted.Catalog.With([]manifests.CRD{*given})
	}
	d.wanted.Conversions = append(d.wanted.Conversions, conversion)
	return "", nil
}

// installedCRD reads a CRD, after it has undone the redirect of a run that is gone.
func (d *decision) installedCRD(ctx context.Context, name string) (*manifests.CRD, error) {
	path := undo.CRDsPath + "/" + name
	crd, err := cluster.Get[manifests.CRD](ctx, d.client, path)
	if err != nil {
		return nil, err
	}
	holder := registration.Holder(crd.Annotations)
	if !undo.IsTag(holder) || !d.isGone(ctx, holder) {
		return crd, nil
	}
	if err := (undo.Plan{Tag: holder, CRDs: []string{name}}).Revert(ctx, d.client.API); err != nil {
		return nil, err
	}
	return cluster.Get[manifests.CRD](ctx, d.client, path)
}

func (d *decision) isGone(ctx context.Context, tag string) bool {
	_, err := undo.Load(ctx, d.client.API, tag)
	return undo.HasCode(err, http.StatusNotFound)
}

// repairCRDs works in the background, since listing CRDs takes long on a large cluster.
func (r *run) repairCRDs(client *cluster.Client) {
	ctx, cancel := context.WithTimeout(r.life, time.Minute)
	done := make(chan struct{})
	go func() {
		defer close(done)
		crds, err := runs.ListCRDs(ctx, client)
		if err == nil {
			err = registration.Repair(ctx, client, crds, func(message string) { r.console.Say("%s", message) })
		}
		if err != nil && ctx.Err() == nil {
			r.warnOnce("%v; whdev down tries again", err)
		}
	}()
	r.atExit(func() {
		defer cancel()
		select {
		case <-done:
		case <-time.After(2 * time.Second):
		}
	})
}
