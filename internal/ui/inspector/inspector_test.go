package inspector

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/whdev/whdev/internal/calls/intervene"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/redact"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const sampleRequest = `{"uid":"1","operation":"CREATE","name":"web","namespace":"dev",` +
	`"kind":{"version":"v1","kind":"ConfigMap"},"object":{"metadata":{"name":"web"},"data":{"a":"b"}}}`

func patchedExchange() *proxy.Exchange {
	const review = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",%s}`
	patch := base64.StdEncoding.EncodeToString([]byte(`[{"op":"add","path":"/data/c","value":"d"}]`))
	response := `"response":{"uid":"1","allowed":true,"patchType":"JSONPatch","patch":"` + patch + `"}`
	return &proxy.Exchange{
		ID:       1,
		Hook:     proxy.Hook{Type: proxy.Mutating, Name: "a.example.com", Path: "/mutate"},
		Start:    time.Now(),
		Request:  wire.Request{Body: fmt.Appendf(nil, review, `"request":`+sampleRequest)},
		Response: wire.Response{Status: http.StatusOK, Body: fmt.Appendf(nil, review, response)},
		Output:   []string{"printed"},
	}
}

// serveEndedRun records the run "abc" with one call. Its webhook now fails, and quotes the request.
func serveEndedRun(t *testing.T, live *Live) *Server {
	t.Helper()
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		http.Error(w, fmt.Sprint("edited: ", strings.Contains(string(body), "edited")), http.StatusInternalServerError)
	}))
	t.Cleanup(webhook.Close)

	dir := state.Dir(t.TempDir())
	release, err := dir.Begin("abc")
	must(t, err)
	must(t, records.Run{ID: "abc", To: webhook.URL}.Save(dir))
	writer := records.NewWriter(dir.Run("abc"), records.DefaultLimits(), func(problem string) { t.Error(problem) })
	ex := patchedExchange()
	writer.Call(records.New("abc", ex, analyze.NewAnalyzer().Analyze(ex), redact.New()))
	writer.Close()
	release()

	server, err := Start("", Options{Dir: dir, Run: "abc", Live: live})
	must(t, err)
	t.Cleanup(server.Close)
	return server
}

// expect makes a request as the page does. It is a POST if it has a body.
func expect(t *testing.T, s *Server, path, body string, status int, parts ...string) string {
	t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	answer := httptest.NewRecorder()
	request := httptest.NewRequestWithContext(t.Context(), method, s.URL+path, strings.NewReader(body))
	s.http.Handler.ServeHTTP(answer, request)
	if answer.Code != status {
		t.Errorf("%s: got %d %s", path, answer.Code, answer.Body)
	}
	for _, part := range parts {
		if !strings.Contains(answer.Body.String(), part) {
			t.Errorf("%s: no %s in %s", path, part, answer.Body)
		}
	}
	return answer.Body.String()
}

func TestParseAddress(t *testing.T) {
	const refused = ""
	for address, want := range map[string]string{
		"":               "127.0.0.1:0",
		"4040":           "127.0.0.1:4040",
		":4040":          "127.0.0.1:4040",
		"[::1]:4040":     "[::1]:4040",
		"localhost:4040": "localhost:4040",
		"0.0.0.0:4040":   refused,
		"example.com:80": refused,
		"localhost":      refused,
		"70000":          refused,
	} {
		if got, err := ParseAddress(address); got != want || (err != nil) != (want == refused) {
			t.Errorf("%q gives %q, %v", address, got, err)
		}
	}
}

func TestOnlyThePageItselfGetsIn(t *testing.T) {
	s := serveEndedRun(t, nil)
	own, err := url.Parse(s.URL)
	must(t, err)
	for name, test := range map[string]struct {
		host, path, origin string
		want               int
	}{
		"the page":          {own.Host, own.Path, "", http.StatusOK},
		"its script":        {own.Host, own.Path + "api/state", "http://" + own.Host, http.StatusOK},
		"without the slash": {own.Host, "/" + s.token, "", http.StatusFound},
		"without the token": {own.Host, "/api/state", "", http.StatusForbidden},
		"with half of it":   {own.Host, "/" + s.token[:13] + "/", "", http.StatusForbidden},
		"by a rebound name": {"example.com:" + own.Port(), own.Path, "", http.StatusForbidden},
		"from another port": {own.Host, own.Path, "http://127.0.0.1:1", http.StatusForbidden},
	} {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+test.host+test.path, nil)
		request.Header.Set("Origin", test.origin)
		answer := httptest.NewRecorder()
		s.http.Handler.ServeHTTP(answer, request)
		policy := answer.Header().Get("Content-Security-Policy")
		if answer.Code != test.want || !strings.HasPrefix(policy, "default-src 'none'; script-src 'self';") {
			t.Errorf("%s: got %d, with the policy %q", name, answer.Code, policy)
		}
	}
}

func TestAnEndedRunIsBrowsedAndReplayed(t *testing.T) {
	s := serveEndedRun(t, nil)
	const ok, bad, call = http.StatusOK, http.StatusBadRequest, "api/runs/abc/calls/1"
	expect(t, s, "api/state", "", ok, `"run":"abc"`, `"alive":false`, `"held":[]`)
	row := expect(t, s, "api/runs/abc/calls", "", ok, `"object":"ConfigMap dev/web"`)
	if strings.Contains(row, "printed") {
		t.Errorf("a row has the call's output: %s", row)
	}
	expect(t, s, call, "", ok, `"verdict":"patched"`, "c: d", `\"op\": \"add\"`, "printed")
	expect(t, s, call+"/export/curl", "", ok, "curl", "/mutate")
	expect(t, s, call+"/replay", "{}", ok, `"was":"patched"`, "edited: false")
	edited := strings.ReplaceAll(sampleRequest, "web", "edited")
	expect(t, s, call+"/replay", fmt.Sprintf(`{"request":%q}`, edited), ok, "edited: true")

	expect(t, s, "api/runs/none/calls", "", http.StatusNotFound)
	expect(t, s, "api/runs/abc/calls/2", "", bad)
	expect(t, s, call+"/export/none", "", bad)
	expect(t, s, call+"/replay", "{", bad, "reading what the page sent")
	expect(t, s, call+"/replay", `{"request":"["}`, bad)
	expect(t, s, "api/rule", "{}", http.StatusMethodNotAllowed) // an ended run has no controls
}

func TestALiveRunsAnswerIsHeldAndEdited(t *testing.T) {
	redactor := redact.New()
	controls := intervene.New(redactor)
	status := func() Status { return Status{Link: "connected"} }
	s := serveEndedRun(t, &Live{Status: status, Controls: controls, Redactor: redactor})
	expect(t, s, "api/rule", `{"fault":"nonsense"}`, http.StatusBadRequest)
	expect(t, s, "api/rule", `{"hold":true,"match":"web"}`, http.StatusOK)

	ex := patchedExchange()
	released := make(chan struct{})
	go func() {
		defer close(released)
		controls.Intervene(ex, time.Now().Add(time.Minute), func() {})
	}()
	isHeld := func(context.Context) (bool, error) { return len(controls.Waiting()) > 0, nil }
	must(t, wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, isHeld))
	expect(t, s, "api/state", "", http.StatusOK, `"link":"connected"`, `"hold":true,"match":"web"`, `"held":[{"id":1,`)

	expect(t, s, "api/held/2", "null", http.StatusBadRequest)
	expect(t, s, "api/held/1", `{"allowed":false,"message":"by hand"}`, http.StatusOK)
	<-released
	if !strings.Contains(string(ex.Response.Body), "by hand") {
		t.Errorf("the API server gets %s", ex.Response.Body)
	}
}
