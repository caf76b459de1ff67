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

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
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

func (d *decision) pickConversions(ctx context.Context, converted []webhook.CRD) error {
	asked := d.interceptedCRDs()
	for _, name := range asked {
		if !slices.ContainsFunc(converted, func(crd webhook.CRD) bool { return crd.Name == name }) {
			converted = append(converted, webhook.CRD{ObjectMeta: metav1.ObjectMeta{Name: name}})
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
	if len(d.desired.Configurations())+len(d.desired.Conversions) == 0 {
		return errors.New(strings.Join(append([]string{"there is nothing to register"}, passedOver...), "; "))
	}
	for _, remark := range passedOver {
		d.run.warnOnce("%s", remark)
	}
	return nil
}

func (d *decision) pickConversion(ctx context.Context, given *webhook.CRD, asked bool) (objection string, err error) {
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
	if holder == d.generation {
		installed, holder = registration.BeforeRedirect(installed), ""
	}
	if !asked || holder != "" {
		objection = registration.Objection(ctx, d.client, installed, d.desired.Scope)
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
	conversion = conversion.Within(ctx, d.client, d.desired.Scope, given, installed)
	if len(conversion.Serve) > 0 {
		d.desired.Discovery = d.desired.Discovery.With([]webhook.CRD{*given})
	}
	d.desired.Conversions = append(d.desired.Conversions, conversion)
	return "", nil
}

// installedCRD reads a CRD, after it has undone the redirect of a run that is gone.
func (d *decision) installedCRD(ctx context.Context, name string) (*webhook.CRD, error) {
	path := names.CRDsPath + "/" + name
	crd, err := kube.Get[webhook.CRD](ctx, d.client, path)
	if err != nil {
		return nil, err
	}
	holder := registration.Holder(crd.Annotations)
	if !names.IsGeneration(holder) || !d.isGone(ctx, holder) {
		return crd, nil
	}
	if err := (undo.Plan{Generation: holder, CRDs: []string{name}}).Revert(ctx, d.client.API); err != nil {
		return nil, err
	}
	return kube.Get[webhook.CRD](ctx, d.client, path)
}

func (d *decision) isGone(ctx context.Context, generation string) bool {
	_, err := undo.Load(ctx, d.client.API, generation)
	return rawclient.HasCode(err, http.StatusNotFound)
}

// repairCRDs works in the background, since listing CRDs takes long on a large cluster.
func (r *run) repairCRDs(client *kube.Client) {
	ctx, cancel := context.WithTimeout(r.life, time.Minute)
	done := make(chan struct{})
	go func() {
		defer close(done)
		crds, err := inventory.ListCRDs(ctx, client)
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
