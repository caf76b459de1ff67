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
	var objects []string
	for _, namespace := range namespaces {
		objects = append(objects, fmt.Sprintf(`{"apiVersion":"a/v1","by":"none","metadata":{"namespace":%q},"n":9007199254740993}`, namespace))
	}
	const form = `{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","request":{"uid":"1","desiredAPIVersion":"a/v2","objects":[%s]}}`
	return wire.Request{Body: fmt.Appendf(nil, form, strings.Join(objects, ","))}
}

func converter(name string) handler {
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

func installedConverter(t *testing.T) (*httptest.Server, *wire.Upstream) {
	t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(converter("installed")(r.Context(), wire.Request{Body: body}).Body)
	}))
	t.Cleanup(server.Close)
	return server, &wire.Upstream{URL: server.URL, CAPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})}
}

func TestEachObjectMeetsItsOwnConverter(t *testing.T) {
	_, installed := installedConverter(t)
	for want, spec := range map[string]wire.Split{
		"a=none mine=laptop b=none mine=laptop":                                      {},
		"a=installed mine=laptop b=installed mine=laptop":                            {ConversionClientConfig: installed, Health: wire.Working},
		"whdev: the object is outside the run's namespaces, and the Service is gone": {Unavailable: "the Service is gone"},
	} {
		if got := convertedBy(t, mustSplit(t, spec).serve(t.Context(), reviewOf("a", "mine", "b", "mine"), converter("laptop"))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestOthersNeverWaitForTheLaptop(t *testing.T) {
	got := mustSplit(t, wire.Split{}).serve(t.Context(), reviewOf("a"), func(context.Context, wire.Request) wire.Response {
		t.Error("the laptop was called")
		return wire.Response{}
	})
	if by := convertedBy(t, got); by != "a=none" {
		t.Error(by)
	}
}

func TestPartOfAnObjectFollowsTheWhole(t *testing.T) {
	s := mustSplit(t, wire.Split{})
	var got []string
	for _, namespace := range []string{"mine", "", "other", ""} {
		got = append(got, convertedBy(t, s.serve(t.Context(), reviewOf(namespace), converter("laptop"))))
	}
	if want := "mine=laptop =laptop other=none =none"; strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAPartFindsItsWholeOnABusyCluster(t *testing.T) {
	s := mustSplit(t, wire.Split{})
	convert := func(fields string) (local bool) {
		body := `{"request":{"desiredAPIVersion":"a/v2","objects":[{` + fields + `}]}}`
		s.serve(t.Context(), wire.Request{Body: []byte(body)}, func(ctx context.Context, request wire.Request) wire.Response {
			local = true
			return converter("laptop")(ctx, request)
		})
		return local
	}
	convert(`"metadata":{"namespace":"mine"},"spec":{"size":1,"by":"none","items":[{"a":"<"},{"a":"b","c":2}],"same":true}`)
	convert(`"metadata":{"namespace":"other"},"spec":{"size":2,"same":true}`)
	for part, want := range map[string]bool{
		`"spec":{"size":1}`: true, `"spec":{"size":1,"items":null}`: true, `"spec":{"items":[{"a":"\u003c"},{"c":2}]}`: true,
		`"apiVersion":"a/v2","spec":{"by":"laptop"}`: true,
		`"spec":{"size":2}`:                          false, `"spec":{"same":true}`: false, `"spec":{"size":1,"more":1}`: false, `"spec":{"items":[{"c":3}]}`: false,
	} {
		if got := convert(part); got != want {
			t.Errorf("%s goes to the laptop: %v", part, got)
		}
	}
}

func TestAFaultyPartFailsTheWhole(t *testing.T) {
	success := `{"response":{"result":{"status":"Success"},"convertedObjects":%s}}`
	for body, want := range map[string]string{
		fmt.Sprintf(success, "[]"):                                    "returned 0 objects, expected 1",
		fmt.Sprintf(success, "[{},{}]"):                               "returned 2 objects, expected 1", // which would pass for the other's too
		`{"response":{"result":{"status":"Failure","message":"no"}}}`: `"message":"no"`,
		"<html>": "<html>",
	} {
		got := mustSplit(t, wire.Split{}).serve(t.Context(), reviewOf("mine", "a"), func(context.Context, wire.Request) wire.Response {
			return wire.Response{Status: http.StatusOK, Body: json.RawMessage(body)}
		})
		if !strings.Contains(string(got.Body), want) {
			t.Errorf("%s gives %s", body, got.Body)
		}
	}
}

func TestAWorkingConverterMustStayWithinReach(t *testing.T) {
	server, installed := installedConverter(t)
	var lost error
	s, err := newSplit(wire.Split{ConversionClientConfig: installed, Health: wire.Unknown}, func(cause error) { lost = cause })
	if err != nil {
		t.Fatal(err)
	}
	if s.converter, err = newUpstream(wire.Upstream{URL: server.URL, CAPEM: []byte("another CA")}); err != nil {
		t.Fatal(err)
	}
	if s.convertOthers(t.Context(), reviewOf("a")); lost == nil {
		t.Error("a new certificate does not end the redirect")
	}
	server.Close()
	for health, refused := range map[wire.Health]bool{wire.Working: true, wire.Unknown: false, wire.Broken: false} {
		if _, err := newSplit(wire.Split{ConversionClientConfig: installed, Health: health}, nil); (err != nil) != refused {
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
	_, installed := installedConverter(t)
	config := wire.Config{CertPEM: pair.CertPEM, KeyPEM: pair.KeyPEM, Splits: map[string]wire.Split{"/a": {ConversionClientConfig: installed}}}
	front := NewServer(nil)
	var got []string
	for _, namespace := range []string{"other", ""} {
		if err := front.Configure(config); err != nil {
			t.Fatal(err)
		}
		got = append(got, convertedBy(t, front.splitAt("/a").serve(t.Context(), reviewOf(namespace), converter("laptop"))))
	}
	if want := "other=installed =installed"; strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
