package harness

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/webhook"
)

// Exchange is one call to a test's webhook.
type Exchange struct {
	*webhook.Review
	http.ResponseWriter
	Path string
}

// Respond answers with a well-formed review around the response's fields, given as JSON.
func (e Exchange) Respond(fields string) {
	e.Say(`{"apiVersion":%q,"kind":%q,"response":{"uid":%q,%s}}`, e.APIVersion, e.Kind, e.UID, fields)
}

// Say answers with any body.
func (e Exchange) Say(format string, args ...any) {
	_, _ = fmt.Fprintf(e.ResponseWriter, format, args...)
}

// Allow lets the request pass.
func (e Exchange) Allow() { e.Respond(`"allowed":true`) }

// Deny refuses it.
func (e Exchange) Deny(message string) {
	e.Respond(fmt.Sprintf(`"allowed":false,"status":{"message":%s}`, jsondoc.Encode(message)))
}

// Patch lets it pass with a JSON patch.
func (e Exchange) Patch(patch string) {
	e.Respond(`"allowed":true,"patchType":"JSONPatch","patch":` + string(jsondoc.Encode([]byte(patch))))
}

// SetLabel patches one label in, beside any others.
func (e Exchange) SetLabel(key, value string) {
	var object struct {
		Metadata struct{ Labels map[string]string }
	}
	if _ = json.Unmarshal(e.Object, &object); object.Metadata.Labels == nil {
		e.Patch(fmt.Sprintf(`[{"op":"add","path":"/metadata/labels","value":{%q:%q}}]`, key, value))
		return
	}
	e.Patch(fmt.Sprintf(`[{"op":"add","path":"/metadata/labels/%s","value":%q}]`, key, value))
}

// Convert answers a conversion with each object at the desired version, after edit.
func (e Exchange) Convert(edit func(object jsondoc.Object)) {
	converted := jsondoc.List{}
	for _, raw := range e.Objects {
		object := jsondoc.Get[jsondoc.Object](jsondoc.Parse(raw))
		object["apiVersion"] = e.DesiredAPIVersion
		edit(object)
		converted = append(converted, object)
	}
	e.Respond(`"result":{"status":"Success"},"convertedObjects":` + string(jsondoc.Encode(converted)))
}

// Handler adapts a test's webhook.
func Handler(handle func(Exchange)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a short one does not parse
		review, err := webhook.ParseReview(body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		handle(Exchange{review, w, r.URL.Path})
	})
}

// Webhook serves over TLS until the test ends, and returns host:port.
func (u *User) Webhook(handle func(Exchange)) string { return u.Serve(Handler(handle)) }

// Serve is Webhook for any handler.
func (u *User) Serve(handler http.Handler) string {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	u.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// Labeller is a webhook that sets the label "by".
func (u *User) Labeller(by string) string {
	return u.Webhook(func(e Exchange) { e.SetLabel("by", by) })
}

// Configuration writes one with the given webhooks. Kind is Mutating or Validating.
func Configuration(kind, name string, webhooks ...string) string {
	return fmt.Sprintf("---\napiVersion: admissionregistration.k8s.io/v1\nkind: %sWebhookConfiguration\nmetadata: {name: %s}\nwebhooks:\n- %s\n",
		kind, name, strings.Join(webhooks, "\n- "))
}

// Hook writes a webhook NAME.example.com for creates of ConfigMaps at /NAME.
// Each of fields is a "key: value" that adds to that, or replaces part of it.
func Hook(name string, fields ...string) string {
	for _, usual := range []string{
		"name: " + name + ".example.com", "admissionReviewVersions: [v1]", "sideEffects: None", Rules("", "configmaps", "CREATE"),
		"clientConfig: {service: {name: webhook-service, namespace: system, path: /" + name + "}}",
	} {
		if key, _, _ := strings.Cut(usual, ":"); !strings.Contains("\n"+strings.Join(fields, "\n"), "\n"+key+":") {
			fields = append(fields, usual)
		}
	}
	return "{" + strings.Join(fields, ", ") + "}"
}

// Rules writes the rules field with one rule. Resources and operations are lists apart by commas.
func Rules(group, resources, operations string) string {
	quoted := func(list string) []byte { return jsondoc.Encode(strings.Split(list, ",")) }
	return fmt.Sprintf(`rules: [{apiGroups: [%q], apiVersions: ["*"], resources: %s, operations: %s}]`, group, quoted(resources), quoted(operations))
}

// CRD writes things.GROUP with v1, which is stored, and v2. Conversion is the value of that field.
func CRD(group, conversion string) string {
	const schema = `schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {a: {type: string}, b: {type: string}}}, status: {type: object, properties: {a: {type: string}}}}}}`
	return fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.%s}
spec:
  group: %[1]s
  names: {kind: Thing, plural: things}
  scope: Namespaced
  conversion: %s
  versions:
  - {name: v1, served: true, storage: true, subresources: {status: {}}, %s}
  - {name: v2, served: true, storage: false, subresources: {status: {}}, %[3]s}
`, group, conversion, schema)
}

// ScaffoldConversion is what a CRD has that was applied apart from its chart.
const ScaffoldConversion = "{strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {name: webhook-service, namespace: system, path: /convert}}}}"

// Thing is an object of such a CRD.
func Thing(group, version, name string) string {
	return fmt.Sprintf("{apiVersion: %s/%s, kind: Thing, metadata: {name: %s}, spec: {a: one, b: two}}", group, version, name)
}
