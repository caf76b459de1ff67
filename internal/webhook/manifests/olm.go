package manifests

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/whdev/whdev/internal/webhook"
)

// csv is what whdev reads of an OLM ClusterServiceVersion.
type csv struct {
	Spec struct {
		WebhookDefinitions []webhookDefinition
		Install            struct {
			Spec struct{ Deployments []struct{ Name string } }
		}
	}
}

// webhookDefinition shares most of its keys with a webhook.
type webhookDefinition struct {
	webhook.Webhook
	Type, GenerateName, DeploymentName string
	WebhookPath                        *string
	ConversionCRDs                     []string
}

// service is the Service that OLM would make, in a namespace that it picks.
func (d webhookDefinition) service() *admissionv1.ServiceReference {
	name := strings.ReplaceAll(d.DeploymentName, ".", "-") + "-service"
	return &admissionv1.ServiceReference{Name: name, Namespace: "operators", Path: d.WebhookPath}
}

// configuration is the one that OLM would make of an admission webhook's definition.
func (d webhookDefinition) configuration(kind, source string) webhook.Configuration {
	hook := d.Webhook
	hook.Name = d.GenerateName
	hook.ClientConfig.Service = d.service()

	c := webhook.NewConfiguration(kind, d.GenerateName)
	c.Webhooks = []webhook.Webhook{hook}
	c.Source = source
	c.Generated = true
	c.Problems = validate(&c)
	return c
}

// conversion is what OLM would put in the CRDs of a conversion webhook's definition.
func (d webhookDefinition) conversion() *apiextensionsv1.CustomResourceConversion {
	service := (*apiextensionsv1.ServiceReference)(d.service())
	service.Path = cmp.Or(service.Path, new("/"))
	return &apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook: &apiextensionsv1.WebhookConversion{
			ClientConfig:             &apiextensionsv1.WebhookClientConfig{Service: service},
			ConversionReviewVersions: d.AdmissionReviewVersions,
		},
	}
}

func (in *Input) addCSV(object Object) error {
	var bundle csv
	if err := json.Unmarshal(object.JSON, &bundle); err != nil {
		return plainTypeError(err)
	}

	in.Objects = append(in.Objects, object)
	for _, deployment := range bundle.Spec.Install.Spec.Deployments {
		stub := Object{Name: deployment.Name, Source: object.Source, JSON: json.RawMessage("null")}
		stub.SetGroupVersionKind(appsv1.SchemeGroupVersion.WithKind("Deployment"))
		in.Objects = append(in.Objects, stub)
	}

	for _, definition := range bundle.Spec.WebhookDefinitions {
		switch definition.Type {
		case "MutatingAdmissionWebhook":
			in.Configurations = append(in.Configurations, definition.configuration(webhook.MutatingKind, object.Source))
		case "ValidatingAdmissionWebhook":
			in.Configurations = append(in.Configurations,
				definition.configuration(webhook.ValidatingKind, object.Source))
		case "ConversionWebhook": // its CRDs may come later; see applyCSVConversions
		default:
			return fmt.Errorf("webhookdefinitions has the unknown type %q", definition.Type)
		}
	}
	return nil
}

// applyCSVConversions gives CRDs the conversion webhooks that OLM would give them.
func (in *Input) applyCSVConversions() {
	for _, bundle := range ObjectsOf[csv](in, "ClusterServiceVersion") {
		for _, definition := range bundle.Spec.WebhookDefinitions {
			for i := range in.CRDs {
				if slices.Contains(definition.ConversionCRDs, in.CRDs[i].Name) {
					in.CRDs[i].Spec.Conversion = definition.conversion()
				}
			}
		}
	}
}
