package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/e2e/transcript"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"whdev-under-test": func() { os.Exit(Main("v1.2.3")) }})
}

// TestTranscripts has what needs no cluster. The others are in e2e/apiserver.
func TestTranscripts(t *testing.T) {
	setUp := func(env *testscript.Env) error {
		server := httptest.NewServer(http.HandlerFunc(sampleWebhook))
		env.Defer(server.Close)
		env.Setenv("WEBHOOK", server.URL)
		env.Setenv("WHDEV", "whdev-under-test")
		env.Setenv("WHDEV_STATE_DIR", filepath.Join(env.WorkDir, "state"))
		env.Setenv("KUBECONFIG", filepath.Join(env.WorkDir, "no-kubeconfig"))
		env.Setenv("TZ", "UTC")
		env.Setenv("GORACE", "atexit_sleep_ms=0")
		return nil
	}
	testscript.Run(t, transcript.Params(setUp, map[string]transcript.Command{"records": copyRecords}))
}

// copyRecords gives a script the recorded run in testdata/state.
func copyRecords(ts *testscript.TestScript, _ bool, _ []string) {
	ts.Check(os.Mkdir(ts.MkAbs("state"), 0o700))
	ts.Check(os.CopyFS(ts.MkAbs("state"), os.DirFS("testdata/state")))
}

// sampleWebhook labels an object at /mutate, which fails for one that has no labels.
// It denies at /deny, and answers 404 elsewhere.
func sampleWebhook(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "no review", http.StatusBadRequest)
		return
	}
	response := &admissionv1.AdmissionResponse{UID: review.Request.UID}
	switch r.URL.Path {
	case "/mutate":
		response.Allowed = true
		if review.Request.Operation != admissionv1.Delete {
			response.PatchType = new(admissionv1.PatchTypeJSONPatch)
			response.Patch = []byte(`[{"op":"add","path":"/metadata/labels/team","value":"blue"}]`)
		}
	case "/deny":
		response.Result = &metav1.Status{Message: "the image needs a tag"}
	default:
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response})
}
