package callpath

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/ui/inspector"
	"github.com/whdev/whdev/internal/ui/term"
	"github.com/whdev/whdev/internal/up/console"
	"github.com/whdev/whdev/proxy"
	"github.com/whdev/whdev/tunnel/wire"
)

func TestNoChangeOfStatusIsLost(t *testing.T) {
	p := &Path{}
	var all sync.WaitGroup
	for range 1000 {
		all.Go(func() { p.setStatus(func(status *inspector.Status) { status.Link += "x" }) })
	}
	all.Wait()
	if kept := len(p.currentStatus().Link); kept != 1000 {
		t.Errorf("%d changes are kept", kept)
	}
}

func TestACallIsAnsweredAndShownWithoutItsSecret(t *testing.T) {
	const (
		value   = "aHVudGVyMi1odW50ZXIy"
		request = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u","name":"login",` +
			`"kind":{"version":"v1","kind":"Secret"},"operation":"CREATE",` +
			`"object":{"apiVersion":"v1","kind":"Secret","data":{"a":"` + value + `"}}}}`
		answer = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"u","allowed":true}}`
	)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, answer)
	}))
	defer server.Close()

	for _, showSecrets := range []bool{false, true} {
		dir := state.Dir(t.TempDir())
		if err := os.MkdirAll(dir.Run("abcdef"), 0o700); err != nil {
			t.Fatal(err)
		}
		var stdout strings.Builder
		out := &console.Console{Console: term.NewConsole(&stdout, io.Discard, true, false)}
		p, err := Start(t.Context(), Options{
			Flags:   Flags{To: server.URL, ShowSecrets: showSecrets},
			RunID:   "abcdef",
			Dir:     dir,
			Cluster: func() *kube.Client { return nil },
			Console: out,
		})
		if err != nil {
			t.Fatal(err)
		}
		p.Proxy.SetHooks(map[string]proxy.Hook{"/a": {Type: proxy.Validating, Path: "/validate"}})
		response := p.Proxy.Handle(wire.Request{Path: "/a", Body: []byte(request)}, 0)
		p.Close()
		out.Close()

		if string(response.Body) != answer {
			t.Errorf("the answer is %s", response.Body)
		}
		shown := stdout.String()
		if !strings.Contains(shown, `"name":"login"`) || strings.Contains(shown, value) != showSecrets {
			t.Errorf("with --show-secrets=%v:\n%s", showSecrets, shown)
		}
	}
}
