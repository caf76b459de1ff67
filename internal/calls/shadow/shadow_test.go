package shadow

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

const pod = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a","labels":{"app":"web"}},` +
	`"spec":{"containers":[{"name":"a","image":"a"}]}}`

// answer fills in one exchange.
type answer func(*proxy.Exchange)

func responding(fields string) answer {
	const form = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"1",%s}}`
	return func(ex *proxy.Exchange) {
		ex.Response = wire.Response{Status: http.StatusOK, ContentType: "application/json"}
		ex.Response.Body = fmt.Appendf(nil, form, fields)
	}
}

func allowing() answer { return responding(`"allowed":true`) }

func denying(message string) answer {
	return responding(fmt.Sprintf(`"allowed":false,"status":{"message":%q}`, message))
}

func adding(path, value string) answer {
	patch := fmt.Appendf(nil, `[{"op":"add","path":%q,"value":%s}]`, path, value)
	return responding(`"allowed":true,"patchType":"JSONPatch","patch":` + string(jsondoc.Encode(patch)))
}

func labelling(value string) answer { return adding("/metadata/labels/x", `"`+value+`"`) }

func failing(kind proxy.FailureKind) answer {
	return func(ex *proxy.Exchange) { ex.Failure = &proxy.Failure{Kind: kind} }
}

// randomly puts a new word in place of the %s of each answer.
func randomly(give func(string) answer, format string) answer {
	return func(ex *proxy.Exchange) { give(fmt.Sprintf(format, rand.Text()))(ex) }
}

type rig struct {
	*Comparer
	local answer
	calls int

	mu      sync.Mutex
	sent    []string
	updates []*records.Update
	said    []string
}

func newRig(t *testing.T, local answer) *rig {
	t.Helper()
	r := &rig{local: local}
	locked := func(do func()) {
		r.mu.Lock()
		defer r.mu.Unlock()
		do()
	}
	r.Comparer = New(t.Context(), Options{
		Send: func(hook proxy.Hook, request wire.Request) *proxy.Exchange {
			locked(func() { r.sent = append(r.sent, hook.Path+" "+string(request.Body)) })
			ex := &proxy.Exchange{Hook: hook, Request: request}
			r.local(ex)
			return ex
		},
		Stale:    func() string { return "" },
		Redactor: redact.New(),
		Update: func(id int, u *records.Update) {
			u.Redact("run", id, r.Redactor)
			locked(func() { r.updates = append(r.updates, u) })
		},
		Say:    func(format string, args ...any) { r.said = append(r.said, fmt.Sprintf(format, args...)) },
		Safely: func(do func()) { do() },
	})
	return r
}

func (r *rig) observe(object string, installed answer) {
	const form = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1","name":"a",` +
		`"operation":"CREATE","options":{},"kind":{"version":"v1","kind":%q},"object":%s}}`
	r.calls++
	ex := &proxy.Exchange{
		ID:      r.calls,
		Start:   time.Now(),
		Hook:    proxy.Hook{Type: proxy.Mutating, Path: "/shop", Tapped: true, Shadowed: true},
		Request: wire.Request{Body: fmt.Appendf(nil, form, webhook.HeadOf([]byte(object)).Kind, object)},
	}
	installed(ex)
	report := analyze.NewAnalyzer().Analyze(ex)
	r.Expect()
	r.Add(ex, report, records.New("run", ex, report, r.Redactor))
}

func TestWhatDiffers(t *testing.T) {
	const same = `"result":"same"`
	const varying = same + `,"varying":`
	now := time.Now()
	stamped := func(after time.Duration) answer {
		return adding("/metadata/annotations", `{"at":"seen `+now.Add(after).Format(time.RFC3339)+`"}`)
	}
	cpu := func(amount string) answer {
		return adding("/spec/containers/0/resources", `{"limits":{"cpu":"`+amount+`"}}`)
	}
	warning := func(list string) answer { return responding(`"allowed":true,"warnings":` + list) }
	args := func(list string) answer { return adding("/spec/containers/0/args", list) }
	for name, test := range map[string]struct {
		installed, local answer
		want             string
	}{
		"another patch":    {labelling("1"), adding("/metadata/labels", `{"x":"1","app":"web"}`), same},
		"a no-op patch":    {allowing(), adding("/metadata/labels/app", `"web"`), same},
		"a null":           {allowing(), adding("/metadata/creationTimestamp", "null"), same},
		"an empty struct":  {adding("/status", "{}"), allowing(), same},
		"another notation": {cpu("1"), cpu("1000m"), same},
		"the same denial":  {denying("no"), denying("no"), same},
		"warnings' order":  {warning(`["a","b"]`), warning(`["b","a"]`), same},
		"the time":         {stamped(0), stamped(time.Second), varying + `["metadata.annotations.at"]`},
		"Unix time":        {labelling(fmt.Sprint(now.Unix())), labelling(fmt.Sprint(now.Unix() + 1)), same},
		"a random name":    {labelling("job-x"), randomly(labelling, "job-%s"), varying + `["metadata.labels.x"]`},
		"a request's id":   {denying("no (id 1)"), randomly(denying, "no (id %s)"), varying + `["the message"]`},

		"a stricter rule":     {allowing(), denying("no"), `allows it, and the local one denies it with \"no\"`},
		"a looser rule":       {denying("no"), allowing(), "and the local one allows it"},
		"another message":     {denying("no"), denying("never"), "both deny it"},
		"a changed default":   {labelling("1"), labelling("2"), `{"op":"+","text":"    x: \"2\""}`},
		"a lost default":      {labelling("1"), allowing(), "installed one's in metadata.labels.x"},
		"an unknown field":    {allowing(), adding("/spec/future", "1"), "in spec.future"},
		"another order":       {args(`["a","b"]`), args(`["b","a"]`), "in spec.containers[0].args"},
		"a new warning":       {allowing(), warning(`["old"]`), "has no warning, and the local one the warning"},
		"a later expiry":      {stamped(time.Minute), stamped(time.Hour), "in metadata.annotations.at"},
		"another prefix":      {labelling("task-x"), randomly(labelling, "job-%s"), "in metadata.labels.x"},
		"a new random label":  {allowing(), randomly(labelling, "%s"), "in metadata.labels.x"},
		"words beside an id":  {denying("no (id 1)"), randomly(denying, "not ever (id %s)"), "both deny it"},
		"a failure":           {allowing(), failing(proxy.Died), "[process-died]"},
		"an absent webhook":   {allowing(), failing(proxy.NotListening), "[backend-not-ready]"},
		"two failures":        {failing(proxy.Closed), failing(proxy.Closed), "fails, and the local one fails"},
		"a mended failure":    {failing(proxy.Closed), allowing(), "fails, and the local one allows it"},
		"cut off by a reload": {allowing(), failing(proxy.Stopped), `"result":"not-compared"`},
	} {
		r := newRig(t, test.local)
		r.observe(pod, test.installed)
		tally := r.End()
		line := string(records.Line(r.updates[0]))
		isSame := strings.HasPrefix(test.want, same)
		if !strings.Contains(line, test.want) || isSame != (tally.Same == 1) {
			t.Errorf("%s: got %s%s; want %s", name, line, tally, test.want)
		}
	}
}

func TestAVaryingOrderIsNamedOnceUnlessItMatters(t *testing.T) {
	for path, want := range map[string]string{
		"/metadata/finalizers":    "2 0 [call 1: metadata.finalizers of  varies from call to call",
		"/spec/containers/0/args": "0 2 []",
	} {
		orders := []string{`["b","a","c"]`, `["c","b","a"]`}
		var turn atomic.Int32
		r := newRig(t, func(ex *proxy.Exchange) { adding(path, orders[turn.Add(1)%2])(ex) })
		for range 2 {
			r.observe(pod, adding(path, `["a","b","c"]`))
			_ = wait.PollUntilContextTimeout(t.Context(), endPoll, endLimit, true, r.isIdle) // the tally shows it
		}
		tally := r.End()
		got := fmt.Sprint(tally.Varying, tally.Differs, r.said)
		if !strings.HasPrefix(got, want) || len(r.said) > 1 {
			t.Errorf("%s: got %s", path, got)
		}
	}
}

func TestTheCopyIsADryRunAtTheSamePath(t *testing.T) {
	r := newRig(t, allowing())
	r.observe(pod, allowing())
	r.End()
	for _, part := range []string{"/shop ", `"dryRun":true`, `"options":{"dryRun":["All"]}`, pod} {
		if len(r.sent) != 1 || !strings.Contains(r.sent[0], part) {
			t.Errorf("sent %q, without %s", r.sent, part)
		}
	}
}

func TestSecretsAreComparedAndNotShown(t *testing.T) {
	values := []string{"the-users-password", "from-the-installed-one", "from-the-local-one"}
	encoded := func(i int) string { return base64.StdEncoding.EncodeToString([]byte(values[i])) }
	secret := `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"a"},"data":{"a":"` + encoded(0) + `"}}`
	for _, local := range []answer{
		adding("/data/b", `"`+encoded(2)+`"`),
		adding("/data/"+values[0], `"`+encoded(2)+`"`),
		adding("/metadata/annotations", `{"copy":"`+values[0]+`"}`),
		denying("weak: " + values[0]),
	} {
		r := newRig(t, local)
		r.observe(secret, adding("/data/b", `"`+encoded(1)+`"`))
		tally := r.End()
		call := *r.updates[0].Call
		call.Apply(r.updates[0])
		shown := string(call.Line()) + jsondoc.YAML(call.AsShadowed().ReadableResponse())
		for i, value := range values {
			if tally.Differs != 1 || strings.Contains(shown, value) || strings.Contains(shown, encoded(i)) {
				t.Errorf("%s, with %s in %s", tally, value, shown)
			}
		}
	}
}

func TestAHangingWebhookFillsTheQueueAndNothingCountsAsTheSame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(ex *proxy.Exchange) {
			<-t.Context().Done()
			allowing()(ex)
		})
		const overflow = 5
		start := time.Now()
		for range maxWaiting + overflow {
			r.observe(pod, allowing())
		}
		synctest.Wait()
		if time.Since(start) > 0 || len(r.updates) != overflow || len(r.sent) != workers {
			t.Errorf("after %s: %d updates, %d copies", time.Since(start), len(r.updates), len(r.sent))
		}

		r.Unobserved(2, true)
		r.Expect() // and lost on its way
		const calls = maxWaiting + overflow + 3
		if got := r.End(); got != (Tally{Calls: calls, NotCompared: calls, Complete: true}) {
			t.Errorf("got %+v", got)
		}
		if len(r.updates) != maxWaiting+overflow {
			t.Errorf("%d calls have a result", len(r.updates))
		}
	})
}

func TestStaleCodeIsNotCompared(t *testing.T) {
	r := newRig(t, allowing())
	r.Stale = func() string { return "main.go:1: syntax error" }
	r.observe(pod, allowing())
	r.Unobserved(0, false)
	if got := r.End(); got != (Tally{Calls: 1, NotCompared: 1}) || !strings.Contains(got.String(), "not counted") {
		t.Errorf("got %+v", got)
	}
}

func TestARecheckSaysWhatStillDiffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, denying("no"))
		r.observe(pod, allowing())
		synctest.Wait()
		r.Recheck()
		r.local = allowing()
		r.Recheck()
		r.Recheck()
		isRight := len(r.said) == 2 && strings.HasPrefix(r.said[0], "call 1: still differs")
		if !isRight || r.said[1] != "call 1: no longer differs" {
			t.Errorf("said %q", r.said)
		}
		if got := r.End(); got.Differs != 1 || got.Calls != 1 {
			t.Errorf("the tally became %+v", got)
		}
	})
}
