package play

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/cases"
	"github.com/whdev/whdev/internal/calls/pipeline"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

func object(text string) jsondoc.Object {
	return jsondoc.Get[jsondoc.Object](jsondoc.Parse([]byte(text)))
}

func requestFor(kind schema.GroupVersionKind, document string) request {
	return request{
		Step:      cases.Step{Kind: kind, Name: "a", Object: object(document)},
		resource:  kube.Resource{GroupVersionResource: kind.GroupVersion().WithResource("things"), Kind: kind},
		operation: admissionv1.Update,
	}
}

func TestAnUpdateLeavesWhatOthersHaveSet(t *testing.T) {
	const (
		before = `{"metadata":{"labels":{"a":"1"}},"spec":{"containers":[{"name":"app","image":"1"}]}}`
		now    = `{"metadata":{"uid":"other"},"spec":{"containers":[{"name":"app","image":"2"}]}}`
		live   = `{"apiVersion":%q,"kind":"Pod","metadata":{"uid":"own","labels":{"a":"1"}},` +
			`"spec":{"nodeName":"n","containers":[{"name":"app","image":"1"},{"name":"injected"}]}}`
	)
	for group, want := range map[string]string{
		"":         `"containers":[{"image":"2","name":"app"}]}}`,
		"lab.test": `{"metadata":{"labels":null},"spec":{"containers":[{"image":"2","name":"app"}]}}`,
	} {
		r := requestFor(schema.GroupVersionKind{Group: group, Version: "v1", Kind: "Pod"}, now)
		err := r.makePatch(object(before), object(fmt.Sprintf(live, r.Kind.GroupVersion())))
		isStrategic := strings.Contains(string(r.patchType), "strategic")
		if err != nil || !strings.HasSuffix(string(r.body), want) || isStrategic != (group == "") {
			t.Errorf("%q: %s %s, %v", group, r.patchType, r.body, err)
		}
	}
}

func callOf(hook proxy.HookType, name string, report analyze.Report) *pipeline.Explained {
	call := &pipeline.Explained{Report: report}
	call.Call.Hook = proxy.Hook{Type: hook, Name: name}
	return call
}

func patching(before, after string) *pipeline.Explained {
	review := &webhook.Review{Object: []byte(before)}
	return callOf(proxy.Mutating, "m", analyze.Report{Verdict: analyze.Patched, Review: review, Patched: []byte(after)})
}

func TestTheChangeIsTheSumOfThePatches(t *testing.T) {
	changed := changeBy([]*pipeline.Explained{
		patching(`{"apiVersion":"v1","a":1,"b":1}`, `{"apiVersion":"v1","a":2,"c":1,"status":{}}`),
		patching(`{"apiVersion":"v1","a":2,"c":1}`, `{"apiVersion":"v1","a":1,"c":2,"status":{}}`),
		patching(`{"apiVersion":"v2","renamed":1}`,
			`{"apiVersion":"v2","renamed":1,"d":false,"e":{"metadata":{},"f":{}}}`),
	})
	if got := string(jsondoc.Encode(changed)); got != `{"b":"<removed>","c":2,"d":false,"e.f":{}}` {
		t.Error(got)
	}
}

func TestOutcomes(t *testing.T) {
	denial := func(name string) *pipeline.Explained {
		return callOf(proxy.Validating, name, analyze.Report{Verdict: analyze.Denied, Message: "not " + name})
	}
	invalid := apierrors.NewInvalid(schema.GroupKind{}, "a", field.ErrorList{
		field.Required(field.NewPath("z"), ""), field.Required(field.NewPath("a"), ""),
	})
	for _, test := range []struct {
		err   error
		calls []*pipeline.Explained
		want  string
	}{
		{nil, nil, "accept "},
		{apierrors.NewBadRequest("not b"), []*pipeline.Explained{denial("b"), denial("a")}, "deny not a\nnot b"},
		{invalid, nil, "refuse a: Required value\nz: Required value"},
		{apierrors.NewBadRequest("strict decoding error"), nil, "refuse strict decoding error"},
		{apierrors.NewInternalError(errors.New("anything")), nil, "fail "},
		{apierrors.NewTooManyRequests("later", 1), nil, "fail "},
		{errors.New("connection refused"), nil, "fail "},
	} {
		result := resultOf(request{}, test.err, test.calls)
		if got := fmt.Sprint(result.Outcome, " ", result.Message); got != test.want {
			t.Errorf("%v: got %q", test.err, got)
		}
	}
}

func TestOnlyTheLastTryOfTheStepsUserCounts(t *testing.T) {
	by := func(user, oldVersion string) *pipeline.Explained {
		review := &webhook.Review{OldObject: []byte(`{"metadata":{"resourceVersion":"` + oldVersion + `"}}`)}
		review.Resource.Resource = "things"
		review.UserInfo.Username = user
		return callOf(proxy.Validating, "v", analyze.Report{Review: review})
	}
	calls := []*pipeline.Explained{by(DefaultUser, "1"), by(DefaultUser, "2"), by("controller", "3")}
	if own := requestFor(schema.GroupVersionKind{}, "{}").ownCalls(calls); len(own) != 1 || own[0] != calls[1] {
		t.Errorf("%d calls", len(own))
	}
}
