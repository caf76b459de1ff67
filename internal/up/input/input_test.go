package input

import (
	"context"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/whdev/whdev/internal/registration/planner"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

const project = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: shop}
webhooks:
- name: pods.shop.test
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: shop, name: webhook}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: shop, name: manager}}
`

func save(t *testing.T, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func reading(file string) planner.Options {
	return planner.Options{Sources: manifests.Sources{Files: []string{file}}}
}

func TestABrokenSaveKeepsTheLastGoodRequestAndIsWatched(t *testing.T) {
	t.Chdir(t.TempDir())
	save(t, "webhooks.txt", project)
	save(t, "next.txt", "webhooks: [")
	in := New(nil, "whdev.yaml", nil)
	if err := in.ReadFirst(t.Context(), reading("webhooks.txt")); err != nil {
		t.Fatal(err)
	}
	in.Watch(t.Context())

	if _, err := in.ReadAgain(t.Context(), reading("next.txt")); err == nil {
		t.Fatal("a broken file is read")
	}
	if got := in.Project().Objects; len(got) != 1 || got[0].Name != "manager" {
		t.Errorf("the last good request has the objects %v", got)
	}
	save(t, "next.txt", project)
	select {
	case <-in.Saves():
	case <-time.After(time.Minute):
		t.Error("the save that mends it is not noticed")
	}

	for path, want := range map[string]bool{"/a/webhooks.txt": true, "/a/new.yaml": true, "/a/notes.txt": false} {
		if in.IsChangedBy([]string{path}) != want {
			t.Errorf("wrong for %s", path)
		}
	}
}

func TestAWaitForStdinCanBeInterrupted(t *testing.T) {
	stdin, writer := io.Pipe()
	defer func() { _ = writer.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := New(stdin, "whdev.yaml", nil).ReadFirst(ctx, reading(manifests.Stdin))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAnInterceptAloneHasTheWorkingDirectorysProject(t *testing.T) {
	t.Chdir(t.TempDir())
	save(t, "go.mod", "")
	in := New(nil, "whdev.yaml", nil)
	if err := in.ReadFirst(t.Context(), planner.Options{Intercept: []string{"shop"}}); err != nil {
		t.Fatal(err)
	}
	if got := in.Project().Objects; len(got) != 0 {
		t.Errorf("without a project: %v", got)
	}

	if err := os.MkdirAll("config/default", 0o700); err != nil {
		t.Fatal(err)
	}
	save(t, "config/default/all.yaml", project)
	save(t, "config/default/kustomization.yaml", "resources: [all.yaml]")
	if got := in.Project().Objects; len(got) != 1 {
		t.Errorf("with one: %v", got)
	}
}
