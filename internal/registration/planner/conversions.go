package planner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/words"
	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/registration"
	"github.com/whdev/whdev/internal/registration/inventory"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

// errNotInstalled is a CRD of the input that the cluster lacks, and that the user has not asked for.
var errNotInstalled = errors.New("it is not installed")

// addConversions takes the conversions of the input's CRDs where nothing speaks
// against that, and those that --intercept names.
func (p Planner) addConversions(
	ctx context.Context,
	desired *registration.Desired,
	request Request,
	fromInput []webhook.CRD,
) error {
	asked := request.interceptedCRDs()
	candidates := slices.Clone(fromInput)
	for _, name := range asked {
		if !slices.Contains(crdNames(candidates), name) {
			candidates = append(candidates, webhook.CRD{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
	}

	var passedOver, absent []string
	for _, given := range candidates {
		objection, err := p.addConversion(ctx, desired, &given, slices.Contains(asked, given.Name))
		switch {
		case errors.Is(err, errNotInstalled):
			absent = append(absent, given.Name)
		case err != nil:
			return err
		case objection != "":
			remark := fmt.Sprintf("the conversions of %s stay as they are: %s", given.Name, objection)
			passedOver = append(passedOver, remark)
		}
	}
	if len(absent) > 0 {
		passedOver = append(passedOver, describeAbsent(absent))
	}
	if len(desired.Configurations()) == 0 && len(desired.Conversions) == 0 {
		reasons := append([]string{"there is nothing to register"}, passedOver...)
		return &registration.StoppedError{Reason: strings.Join(reasons, "; ")}
	}
	for _, remark := range passedOver {
		p.Report.WarnOnce("%s", remark)
	}
	return nil
}

func describeAbsent(crds []string) string {
	if len(crds) == 1 {
		return fmt.Sprintf("the conversions of %s stay as they are: it is not installed; "+
			"apply it, or pass --install-crds", crds[0])
	}
	return fmt.Sprintf("%d CRDs with a conversion webhook are not installed (%s); apply them, or pass --install-crds",
		len(crds), words.List(crds))
}

// addConversion takes one CRD's conversions, or says why not. If the user asked for them, that is an error.
func (p Planner) addConversion(
	ctx context.Context,
	desired *registration.Desired,
	given *webhook.CRD,
	asked bool,
) (objection string, err error) {
	installed, err := p.installedCRD(ctx, given.Name)
	switch {
	case apierrors.IsNotFound(err) && asked:
		return "", fmt.Errorf("--intercept crd/%s: no such CRD is installed; "+
			"give its full name, as in widgets.example.com", given.Name)
	case apierrors.IsNotFound(err):
		return "", errNotInstalled
	case err != nil:
		return "", fmt.Errorf("reading the CRD %s: %w", given.Name, err)
	}

	// Asking overrules every objection but that another run holds the CRD.
	isHeldByAnother := registration.Holder(installed.Annotations) != ""
	if !asked || isHeldByAnother {
		objection = registration.Objection(ctx, p.Client, installed, desired.Scope)
	}
	conversion, hasWebhook := registration.ConversionOf(given, installed)
	switch {
	case asked && objection != "":
		return "", errors.New(objection)
	case !hasWebhook:
		return "", fmt.Errorf("--intercept crd/%s: it has no conversion webhook; "+
			"pass -f with a version of the CRD that has", given.Name)
	case objection != "":
		return objection, nil
	}

	conversion = conversion.Within(ctx, p.Client, desired.Scope, given, installed)
	if len(conversion.Serve) > 0 {
		desired.Discovery = desired.Discovery.With([]webhook.CRD{*given})
	}
	desired.Conversions = append(desired.Conversions, conversion)
	return "", nil
}

// installedCRD reads a CRD as it is without this run. First it undoes the redirect of a run that is gone.
func (p Planner) installedCRD(ctx context.Context, name string) (*webhook.CRD, error) {
	crd, err := registration.GetCRD(ctx, p.Client, name)
	if err != nil {
		return nil, err
	}
	holder := registration.Holder(crd.Annotations)
	switch {
	case names.IsGeneration(holder) && inventory.IsGone(ctx, p.Client, holder):
		leftover := undo.Plan{Generation: holder, CRDs: []string{name}}
		if err := leftover.Revert(ctx, p.Client.API); err != nil {
			return nil, err
		}
		return registration.GetCRD(ctx, p.Client, name)
	case holder == p.Generation:
		return registration.BeforeRedirect(crd), nil
	}
	return crd, nil
}
