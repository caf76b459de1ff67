package harness

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"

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
	_ = json.Unmarshal(e.Object, &object) // what does not parse has no labels
	if object.Metadata.Labels == nil {
		e.Patch(Add("/metadata/labels", fmt.Sprintf("{%q:%q}", key, value)))
		return
	}
	e.Patch(Add("/metadata/labels/"+key, strconv.Quote(value)))
}

// ConvertUnchanged answers a conversion with only each object's apiVersion changed.
func (e Exchange) ConvertUnchanged() { e.Convert(func(jsondoc.Object) {}) }

// Marking is a conversion webhook that writes its name into spec.a.
func Marking(name string) func(Exchange) {
	return func(e Exchange) {
		e.Convert(func(object jsondoc.Object) { object["spec"] = jsondoc.Object{"a": name} })
	}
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
		handle(Exchange{Review: review, ResponseWriter: w, Path: r.URL.Path})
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
