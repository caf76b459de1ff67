package relay

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/whdev/whdev/certs"
	"github.com/whdev/whdev/tunnel/wire"
)

// reviewOf has one object for each namespace, which may be empty.
func reviewOf(namespaces ...string) wire.Request {
	const object = `{"apiVersion":"a/v1","by":"none","metadata":{"namespace":%q},"n":9007199254740993}`
	const review = `{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview",` +
		`"request":{"uid":"1","desiredAPIVersion":"a/v2","objects":[%s]}}`
	var objects []string
	for _, namespace := range namespaces {
		objects = append(objects, fmt.Sprintf(object, namespace))
	}
	return wire.Request{Body: fmt.Appendf(nil, review, strings.Join(objects, ","))}
}

// marking is a conversion webhook that writes its name into each object.
func marking(name string) handler {
	return func(_ context.Context, request wire.Request) wire.Response {
		request.Body = bytes.ReplaceAll(request.Body, []byte("none"), []byte(name))
		return relabel(request)
	}
}

// convertedBy lists namespace=conversion webhook for each object, or else gives the body.
func convertedBy(t *testing.T, response wire.Response) string {
	t.Helper()
	var all []string
	for _, raw := range fieldsOf(fieldsOf(response.Body)["response"]).list("convertedObjects") {
		object := fieldsOf(raw)
		if object.text("apiVersion") != "a/v2" || string(object["n"]) != "9007199254740993" {
			t.Errorf("an object came back as %s", raw)
		}
		all = append(all, fieldsOf(object["metadata"]).text("namespace")+"="+object.text("by"))
	}
	if all == nil {
		return string(response.Body)
	}
	return strings.Join(all, " ")
}

func mustSplit(t *testing.T, spec wire.Split) *split {
	t.Helper()
	spec.Namespaces = []string{"mine"}
	s, err := newSplit(spec, func(error) {})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func installedWebhook(t *testing.T) (*httptest.Server, *wire.Upstream) {
	t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(marking("installed")(r.Context(), wire.Request{Body: body}).Body)
	}))
	t.Cleanup(server.Close)
	caPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return server, &wire.Upstream{URL: server.URL, CAPEM: caPEM}
}

func TestEachObjectMeetsItsOwnConversionWebhook(t *testing.T) {
	_, installed := installedWebhook(t)
	for _, test := range []struct {
		spec wire.Split
		want string
	}{
		{wire.Split{}, "a=none mine=laptop b=none mine=laptop"},
		{
			wire.Split{Installed: installed, Health: wire.Working},
			"a=installed mine=laptop b=installed mine=laptop",
		},
		{
			wire.Split{Unavailable: "the Service is gone"},
			"whdev: the object is outside the run's namespaces, and the Service is gone",
		},
	} {
		response := mustSplit(t, test.spec).serve(t.Context(), reviewOf("a", "mine", "b", "mine"), marking("laptop"))
		if got := convertedBy(t, response); got != test.want {
			t.Errorf("got %s, want %s", got, test.want)
		}
	}
}

func TestOthersNeverWaitForTheLaptop(t *testing.T) {
	laptop := func(context.Context, wire.Request) wire.Response {
		t.Error("the laptop was called")
		return wire.Response{}
	}
	got := mustSplit(t, wire.Split{}).serve(t.Context(), reviewOf("a"), laptop)
	if by := convertedBy(t, got); by != "a=none" {
		t.Error(by)
	}
}

func TestPartOfAnObjectFollowsTheWhole(t *testing.T) {
	s := mustSplit(t, wire.Split{})
	var got []string
	for _, namespace := range []string{"mine", "", "other", ""} {
		got = append(got, convertedBy(t, s.serve(t.Context(), reviewOf(namespace), marking("laptop"))))
	}
	if want := "mine=laptop =laptop other=none =none"; strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAPartFindsItsWholeOnABusyCluster(t *testing.T) {
	s := mustSplit(t, wire.Split{})
	convert := func(fields string) (local bool) {
		laptop := func(ctx context.Context, request wire.Request) wire.Response {
			local = true
			return marking("laptop")(ctx, request)
		}
		body := `{"request":{"desiredAPIVersion":"a/v2","objects":[{` + fields + `}]}}`
		s.serve(t.Context(), wire.Request{Body: []byte(body)}, laptop)
		return local
	}
	convert(`"metadata":{"namespace":"mine"},` +
		`"spec":{"size":1,"by":"none","items":[{"a":"<"},{"a":"b","c":2}],"same":true}`)
	convert(`"metadata":{"namespace":"other"},"spec":{"size":2,"same":true}`)
	for part, want := range map[string]bool{
		`"spec":{"size":1}`:                          true,
		`"spec":{"size":1,"items":null}`:             true,
		`"spec":{"items":[{"a":"\u003c"},{"c":2}]}`:  true,
		`"apiVersion":"a/v2","spec":{"by":"laptop"}`: true,
		`"spec":{"size":2}`:                          false,
		`"spec":{"same":true}`:                       false,
		`"spec":{"size":1,"more":1}`:                 false,
		`"spec":{"items":[{"c":3}]}`:                 false,
	} {
		if got := convert(part); got != want {
			t.Errorf("%s goes to the laptop: %v", part, got)
		}
	}
}

func TestAFaultyPartFailsTheWhole(t *testing.T) {
	const success = `{"response":{"result":{"status":"Success"},"convertedObjects":%s}}`
	for _, test := range []struct{ body, want string }{
		{fmt.Sprintf(success, "[]"), "returned 0 objects, expected 1"},
		{fmt.Sprintf(success, "[{},{}]"), "returned 2 objects, expected 1"}, // which would pass for the other's too
		{`{"response":{"result":{"status":"Failure","message":"no"}}}`, `"message":"no"`},
		{"<html>", "<html>"},
	} {
		laptop := func(context.Context, wire.Request) wire.Response {
			return wire.Response{Status: http.StatusOK, Body: json.RawMessage(test.body)}
		}
		got := mustSplit(t, wire.Split{}).serve(t.Context(), reviewOf("mine", "a"), laptop)
		if !strings.Contains(string(got.Body), test.want) {
			t.Errorf("%s gives %s", test.body, got.Body)
		}
	}
}

func TestAWorkingConversionWebhookMustStayWithinReach(t *testing.T) {
	server, installed := installedWebhook(t)
	var lost error
	spec := wire.Split{Installed: installed, Health: wire.Unknown}
	s, err := newSplit(spec, func(cause error) { lost = cause })
	if err != nil {
		t.Fatal(err)
	}
	s.installed, err = newUpstream(wire.Upstream{URL: server.URL, CAPEM: []byte("another CA")})
	if err != nil {
		t.Fatal(err)
	}
	s.convertOthers(t.Context(), reviewOf("a"))
	if lost == nil {
		t.Error("a new certificate does not end the redirect")
	}
	server.Close()
	for health, refused := range map[wire.Health]bool{wire.Working: true, wire.Unknown: false, wire.Broken: false} {
		spec.Health = health
		if _, err := newSplit(spec, nil); (err != nil) != refused {
			t.Errorf("with health %d, a closed port gives %v", health, err)
		}
	}
}

func TestAnUnchangedSplitKeepsWhatItHasSeen(t *testing.T) {
	ca, err := certs.LoadCA(t.TempDir(), time.Now())
	if err != nil {
		t.Fatal(err)
	}
	pair, err := ca.Issue(time.Now(), "localhost")
	if err != nil {
		t.Fatal(err)
	}
	_, installed := installedWebhook(t)
	splits := map[string]wire.Split{"/a": {Installed: installed}}
	config := wire.Config{CertPEM: pair.CertPEM, KeyPEM: pair.KeyPEM, Splits: splits}
	server := NewServer(nil)
	var got []string
	for _, namespace := range []string{"other", ""} {
		if err := server.Configure(config); err != nil {
			t.Fatal(err)
		}
		response := server.splitAt("/a").serve(t.Context(), reviewOf(namespace), marking("laptop"))
		got = append(got, convertedBy(t, response))
	}
	if want := "other=installed =installed"; strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
