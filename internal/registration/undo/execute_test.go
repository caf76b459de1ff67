package undo

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
)

// These tests pin which requests undo sends, and in which order. What a real API
// server makes of them is tested in e2e/apiserver.

const ownLabels = `"labels":{"app.kubernetes.io/managed-by":"whdev","whdev.dev/run":"abcdef"}`

// recorder serves fixed objects by their names, and notes each write.
type recorder struct {
	objects map[string]string
	// refused is the name of an object that cannot be written.
	refused string

	mu     sync.Mutex
	writes []string
}

func (r *recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := path.Base(request.URL.Path)
	object, exists := r.objects[name]
	response := httptest.NewRecorder()
	switch {
	case !exists:
		response.WriteHeader(http.StatusNotFound)
	case request.Method == http.MethodGet:
		_, _ = io.WriteString(response, object)
	case name == r.refused:
		response.WriteHeader(http.StatusForbidden)
	default:
		r.writes = append(r.writes, request.Method+" "+name)
	}
	return response.Result(), nil
}

// clusterWithRun holds a run that has one of everything.
func clusterWithRun() *recorder {
	plan := Plan{
		Version:        Version,
		Generation:     "abcdef",
		Intercepts:     []Intercept{NewIntercept(mutating("shop"), "abcdef")},
		Configurations: []names.Ref{validating("mine--whdev-abcdef")},
		CRDs:           []string{"things.example.com"},
	}
	annotation := func(key, value string) string {
		return `"annotations":` + string(rawclient.Encode(map[string]string{key: value}))
	}
	object := func(metadata string) string { return `{"metadata":{` + metadata + `}}` }
	return &recorder{objects: map[string]string{
		"whdev-run-abcdef": object(
			ownLabels + "," + annotation(names.PlanAnnotation, string(rawclient.Encode(plan))),
		),
		"shop":               object(annotation("whdev.dev/intercept-abcdef", "{}")),
		"shop--whdev-abcdef": object(ownLabels + `,"finalizers":["whdev.dev/remove-exclusion-first"]`),
		"mine--whdev-abcdef": object(ownLabels),
		"things.example.com": object(annotation(names.RedirectAnnotation, redirectVersion1)),
	}}
}

func TestExecuteKeepsItsOrder(t *testing.T) {
	endIntercept := []string{"PATCH shop", "PATCH shop--whdev-abcdef", "DELETE shop--whdev-abcdef"}
	deleteCopy := []string{"DELETE mine--whdev-abcdef"}
	restoreCRD := []string{"PATCH things.example.com", "PATCH things.example.com"}
	deleteOwner := []string{"DELETE whdev-run-abcdef"}
	tests := map[string]struct {
		change func(*recorder)
		want   []string
		fails  bool
	}{
		"all is there": {
			change: func(*recorder) {},
			want:   slices.Concat(endIntercept, deleteCopy, restoreCRD, deleteOwner),
		},
		"the exclusion cannot be removed, so its copy and the plan stay": {
			change: func(r *recorder) { r.refused = "shop" },
			want:   slices.Concat(deleteCopy, restoreCRD),
			fails:  true,
		},
		"a copy's name is now someone else's": {
			change: func(r *recorder) { r.objects["mine--whdev-abcdef"] = "{}" },
			want:   slices.Concat(endIntercept, restoreCRD, deleteOwner),
		},
		"the CRD is gone": {
			change: func(r *recorder) { delete(r.objects, "things.example.com") },
			want:   slices.Concat(endIntercept, deleteCopy, deleteOwner),
		},
		"the run is gone": {
			change: func(r *recorder) { delete(r.objects, "whdev-run-abcdef") },
		},
	}
	for name, test := range tests {
		cluster := clusterWithRun()
		test.change(cluster)
		err := Execute(t.Context(), rawclient.API{Client: &http.Client{Transport: cluster}}, "abcdef")
		if (err != nil) != test.fails || !slices.Equal(cluster.writes, test.want) {
			t.Errorf("%s: got %q, %v", name, cluster.writes, err)
		}
	}
}

func TestRevertLeavesThePlan(t *testing.T) {
	cluster := clusterWithRun()
	err := Revert(t.Context(), rawclient.API{Client: &http.Client{Transport: cluster}}, "abcdef")
	if err != nil || len(cluster.writes) != 6 || slices.Contains(cluster.writes, "DELETE whdev-run-abcdef") {
		t.Errorf("got %q, %v", cluster.writes, err)
	}
}

func TestRetryReturnsTheLastErrorAndNotTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		refused := errors.New("refused")
		tries := 0
		err := Retry(ctx, time.Second, func() error {
			tries++
			return refused
		})
		if !errors.Is(err, refused) || tries != 3 {
			t.Errorf("got %v after %d tries", err, tries)
		}
	})
}
