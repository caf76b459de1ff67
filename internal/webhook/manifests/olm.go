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
	return &admissionv1.ServiceReference{Name: strings.ReplaceAll(d.DeploymentName, ".", "-") + "-service", Namespace: "operators", Path: d.WebhookPath}
}

func (in *Input) addCSV(object Object) error {
	var bundle csv
	if err := json.Unmarshal(object.JSON, &bundle); err != nil {
		return plainTypeError(err)
	}
	in.Objects = append(in.Objects, object)
	for _, deployment := range bundle.Spec.Install.Spec.Deployments {
		stub := Object{Name: deployment.Name, Source: object.Source, JSON: json.RawMessage("null")}
		stub.APIVersion, stub.Kind = appsv1.SchemeGroupVersion.String(), "Deployment"
		in.Objects = append(in.Objects, stub)
	}
	kinds := map[string]string{"MutatingAdmissionWebhook": webhook.MutatingKind, "ValidatingAdmissionWebhook": webhook.ValidatingKind}
	for _, definition := range bundle.Spec.WebhookDefinitions {
		if definition.Type == "ConversionWebhook" {
			continue
		}
		if kinds[definition.Type] == "" {
			return fmt.Errorf("webhookdefinitions has the unknown type %q", definition.Type)
		}
		c := webhook.NewConfiguration(kinds[definition.Type], definition.GenerateName)
		wh := definition.Webhook
		wh.Name, wh.ClientConfig.Service = definition.GenerateName, definition.service()
		c.Webhooks, c.Source, c.Generated = []webhook.Webhook{wh}, object.Source, true
		c.Problems = validate(&c)
		in.Configurations = append(in.Configurations, c)
	}
	return nil
}

// applyCSVConversions gives CRDs the conversion webhooks that OLM would give them.
func (in *Input) applyCSVConversions() {
	for _, bundle := range ObjectsOf[csv](in, "ClusterServiceVersion") {
		for _, definition := range bundle.Spec.WebhookDefinitions {
			for i := range in.CRDs {
				if !slices.Contains(definition.ConversionCRDs, in.CRDs[i].Name) {
					continue
				}
				service := definition.service()
				service.Path = cmp.Or(service.Path, new("/"))
				in.CRDs[i].Spec.Conversion = &apiextensionsv1.CustomResourceConversion{
					Strategy: apiextensionsv1.WebhookConverter,
					Webhook: &apiextensionsv1.WebhookConversion{
						ClientConfig:             &apiextensionsv1.WebhookClientConfig{Service: (*apiextensionsv1.ServiceReference)(service)},
						ConversionReviewVersions: definition.AdmissionReviewVersions,
					},
				}
			}
		}
	}
}
