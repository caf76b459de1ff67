package manifests

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/webhook"
)

// csv is what whdev reads of an OLM ClusterServiceVersion.
type csv struct {
	Spec struct {
		WebhookDefinitions []webhookDefinition
		Install            struct{ Spec installStrategy }
	}
}

// webhookDefinition shares most of its keys with a webhook.
type webhookDefinition struct {
	webhook.Webhook
	Type, GenerateName, DeploymentName string
	WebhookPath                        *string
	ContainerPort                      int32
	TargetPort                         intstr.IntOrString
	ConversionCRDs                     []string
}

// service is the Service that OLM would make.
func (d webhookDefinition) service() *admissionv1.ServiceReference {
	name := olmServiceName(d.DeploymentName)
	return &admissionv1.ServiceReference{Name: name, Namespace: olmNamespace, Path: d.WebhookPath}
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
	for _, made := range bundle.Spec.Install.Spec.objects(bundle.Spec.WebhookDefinitions) {
		in.Objects = flatten(in.Objects, object.Source, []json.RawMessage{jsondoc.Encode(made)}, metav1.TypeMeta{}, 0)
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
