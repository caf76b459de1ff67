package rawclient

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// exchange is a request that a test expects, and the answer to it.
type exchange struct {
	request string
	status  int
	reply   string
}

// scripted is an API that answers the given requests, which must all come and in that order.
func scripted(t *testing.T, script ...exchange) API {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got := strings.TrimSpace(r.Method + " " + r.URL.String() + " " + string(body))
		if len(script) == 0 || got != script[0].request {
			t.Errorf("unexpected request: %s", got)
			w.WriteHeader(http.StatusTeapot)
			return
		}
		w.WriteHeader(script[0].status)
		_, _ = io.WriteString(w, script[0].reply)
		script = script[1:]
	}))
	t.Cleanup(func() {
		server.Close()
		if len(script) > 0 {
			t.Errorf("this request did not come: %s", script[0].request)
		}
	})
	return API{Base: server.URL + "/", Client: server.Client()}
}

func read(version string) exchange {
	return exchange{"GET /a", http.StatusOK, `{"metadata":{"resourceVersion":"` + version + `"}}`}
}

func patch(version string, status int) exchange {
	const request = `PATCH /a?fieldManager=whdev [{"op":"remove","path":"/b"},` +
		`{"op":"add","path":"/metadata/resourceVersion","value":"VERSION"}]`
	return exchange{strings.Replace(request, "VERSION", version, 1), status, `{"message":"refused"}`}
}

func TestEditWritesOnlyOverTheVersionThatItRead(t *testing.T) {
	const ok, conflict, invalid = http.StatusOK, http.StatusConflict, http.StatusUnprocessableEntity
	tests := map[string]struct {
		script []exchange
		code   int
	}{
		"no other writer": {[]exchange{read("1"), patch("1", ok)}, 0},
		"a lost race":     {[]exchange{read("1"), patch("1", conflict), read("2"), patch("2", ok)}, 0},
		"a race that removed the path": {
			[]exchange{read("1"), patch("1", invalid), read("2"), read("2"), patch("2", ok)}, 0,
		},
		"an invalid patch":   {[]exchange{read("1"), patch("1", invalid), read("1")}, invalid},
		"an endless writer":  {slices.Repeat([]exchange{read("1"), patch("1", conflict)}, maxEditTries), conflict},
		"the object is gone": {[]exchange{{"GET /a", http.StatusNotFound, ""}}, http.StatusNotFound},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			removeB := func(*Object) ([]Op, error) { return []Op{Remove("/b")}, nil }
			err := Edit(t.Context(), scripted(t, test.script...), "/a", removeB)
			succeeded := test.code == 0 && err == nil
			if !succeeded && !HasCode(err, test.code) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestEditWithoutAChangeWritesNothing(t *testing.T) {
	for _, want := range []error{nil, errors.New("no")} {
		err := Edit(t.Context(), scripted(t, read("1")), "/a", func(*Object) ([]Op, error) { return nil, want })
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestDeleteNamesTheUIDAndReportsTheServersWords(t *testing.T) {
	const request = `DELETE /a {"preconditions":{"uid":"u"}}`
	for reply, want := range map[string]string{`{"message":"not yours"}`: "not yours", "<html>": "403 Forbidden"} {
		err := Delete(t.Context(), scripted(t, exchange{request, http.StatusForbidden, reply}), "/a", "u")
		if !HasCode(IgnoreNotFound(err), http.StatusForbidden) || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if err := IgnoreNotFound(&StatusError{Code: http.StatusNotFound}); err != nil {
		t.Errorf("got %v", err)
	}
}

func TestAnnotateCreatesTheMapOnlyIfItIsMissing(t *testing.T) {
	got := Encode([]Op{Annotate(nil, "a/b~", "c"), Annotate(map[string]string{}, "a/b~", "c")})
	const want = `[{"op":"add","path":"/metadata/annotations","value":{"a/b~":"c"}},` +
		`{"op":"add","path":"/metadata/annotations/a~1b~0","value":"c"}]`
	if string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestARotatedTokenIsUsed(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(r.Header.Get("Authorization"))
	}))
	defer server.Close()
	path := filepath.Join(t.TempDir(), "token")
	api := API{Base: server.URL, Client: &http.Client{Transport: tokenFile{path: path, next: http.DefaultTransport}}}
	for _, token := range []string{"first", "second"} {
		if err := os.WriteFile(path, []byte(token+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := Get[string](t.Context(), api, "/"); err != nil || got != "Bearer "+token {
			t.Errorf("got %q, %v", got, err)
		}
	}
}
