package followup

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestWhyAChangeWasLost(t *testing.T) {
	custom := decode[*apiextensionsv1.CustomResourceDefinitionVersion](t, `
name: v1
schema:
  openAPIV3Schema:
    properties:
      status: {}
      spec:
        properties:
          list: {items: {properties: {a: {}}}}
          map: {additionalProperties: {type: string}}
          free: {x-kubernetes-preserve-unknown-fields: true}
`)
	const server = "the server itself"
	for _, test := range []struct {
		pointer, subresource string
		isCustom             bool
		later                []string
		want                 string
	}{
		{pointer: "/status/a", want: "status is a subresource"},
		{pointer: "/status", isCustom: true, want: server},
		{pointer: "/spec/a", subresource: "status", want: "a write to the status"},
		{pointer: "/spec/other", isCustom: true, later: []string{"x"}, want: "schema pruning"},
		{pointer: "/spec/list/0/b", isCustom: true, want: "schema pruning"},
		{pointer: "/spec/list/0/a", isCustom: true, want: server},
		{pointer: "/spec/map/a", isCustom: true, want: server},
		{pointer: "/spec/free/a", isCustom: true, want: server},
		{pointer: "/metadata/uid", isCustom: true, want: "metadata.uid"},
		{pointer: "/metadata/labels/a", later: []string{"x"}, want: "a later webhook"},
	} {
		s := suspects{review: &webhook.Review{SubResource: test.subresource}, laterWebhooks: test.later}
		if test.isCustom {
			s.crdVersion = custom
		}
		got := s.explain([]jsondoc.Change{{Path: jsondoc.ParsePointer(test.pointer)}})
		blamesOrder := findings.Has(got, findings.MutationOrder)
		if !strings.HasPrefix(got[0].Cause, test.want) || blamesOrder != (test.want == "a later webhook") {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestConcurrentWrites(t *testing.T) {
	start := time.Now().Add(-time.Minute)
	for _, test := range []struct {
		name  string
		later time.Duration
		want  bool
	}{
		{"a", time.Second, true},
		{"b", time.Second, false},
		{"a", confusable, false},
		{"b", 2 * rememberWrites, true}, // the first is forgotten
	} {
		var writes recentWrites
		first := &proxy.Exchange{ID: 1, Start: start}
		writes.note(first, &webhook.Review{Name: "a"})
		writes.note(&proxy.Exchange{ID: 2, Start: start.Add(test.later)}, &webhook.Review{Name: test.name})
		if got := writes.mayBeConcurrent(first, &webhook.Review{Name: "a"}); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestPodPolicies(t *testing.T) {
	const (
		limited    = "{name: a, resources: {limits: {cpu: 1}}}"
		requesting = "{name: b, resources: {requests: {cpu: 1}}}"
		bare       = "{name: c}"
		privileged = "{name: d, securityContext: {privileged: true}}"
	)
	namespace := decode[*corev1.Namespace](t, "metadata: {labels: {pod-security.kubernetes.io/enforce: baseline}}")
	for _, test := range []struct{ own, injected, quota, want string }{
		{limited, bare, "hard: {cpu: 1}", "container c has no cpu"},
		{limited, requesting, "hard: {limits.cpu: 1}", "container b has no limits.cpu"},
		{limited, requesting, "hard: {requests.cpu: 1}", ""},
		{limited, bare, "hard: {cpu: 1}, scopes: [Terminating]", ""},
		{bare, bare, "hard: {cpu: 1}", ""},
		{bare, privileged, "", `break Pod Security "baseline"`},
		{privileged, privileged, "", ""},
	} {
		pod := patchedPod{
			before: decode[corev1.Pod](t, "spec: {containers: ["+test.own+"]}"),
			after:  decode[corev1.Pod](t, "spec: {containers: ["+test.own+", "+test.injected+"]}"),
		}
		quotas := decode[[]corev1.ResourceQuota](t, "[{spec: {"+test.quota+"}}]")
		got := append(pod.securityFindings(namespace), pod.quotaFindings(quotas)...)
		if (len(got) == 0) != (test.want == "") || !strings.Contains(fmt.Sprint(got), test.want) {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

// convertBadly loses spec.size, and fails on an object without a spec.
func convertBadly(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	review := jsondoc.Get[jsondoc.Object](jsondoc.Parse(body))
	request := jsondoc.Get[jsondoc.Object](review, "request")
	for _, item := range jsondoc.Get[jsondoc.List](request, "objects") {
		object := jsondoc.Get[jsondoc.Object](item)
		if object["spec"] == nil {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		object["apiVersion"] = request["desiredAPIVersion"]
		jsondoc.Delete(object, "spec", "size")
	}
	review["response"] = jsondoc.Object{
		"uid": request["uid"], "result": jsondoc.Object{"status": "Success"}, "convertedObjects": request["objects"],
	}
	_, _ = w.Write(jsondoc.Encode(review))
}

func TestConversionsAreFollowedUp(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(convertBadly))
	defer server.Close()
	target, err := proxy.ParseTarget(server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	updates := make(chan *records.Update, 1)
	checker := New(t.Context(), nil, target, func(_ int, u *records.Update) {
		updates <- u
	}, func(run func()) { run() })

	const (
		sized = `{"apiVersion":"a/v1","kind":"A","metadata":{"name":"sized"},"spec":{"size":1}}`
		zero  = `{"apiVersion":"a/v1","kind":"A","metadata":{"name":"zero"},"spec":{"size":0}}`
		empty = `{"apiVersion":"a/v1","kind":"A","metadata":{"name":"empty"}}`
	)
	for objects, want := range map[string]string{
		zero + "," + sized:  "a round trip through v2 loses spec.size",
		sized + "," + empty: "the conversion webhook fails on A empty, and converts others",
	} {
		ex := replay.Request{
			Hook:   proxy.Hook{Type: proxy.Conversion, Path: "/"},
			Review: "apiextensions.k8s.io/v1",
			Body:   []byte(`{"desiredAPIVersion":"a/v2","objects":[` + objects + `]}`),
		}.Send(t.Context(), target)
		report := analyze.NewAnalyzer().Analyze(ex)
		checker.Consider(ex, report)

		select {
		case u := <-updates:
			if got := u.Findings[0].Message; got != want {
				t.Errorf("got %q", got)
			}
		case <-time.After(checkTimeout):
			t.Fatalf("no update says %q", want)
		}
		if report.Verdict == analyze.Converted && len(tripsOf(report, checker.shapes.claim)) > 0 {
			t.Error("the same shape would be tried again")
		}
	}
}
