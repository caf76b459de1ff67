package workload

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whdev/whdev/internal/webhook/manifests"
)

func TestTheWaysOfNamingAWorkload(t *testing.T) {
	for text, want := range map[string]string{
		"deploy/a":             "deploy/a",
		"Deployments.apps/a.b": "deploy/a.b",
		"statefulset/ns/a":     "sts/ns/a",
		"ds/a":                 "ds/a",
		"deploy/":              "",
		"deploy/a/b/c":         "",
		"deploy/../a":          "",
		"pod/a":                "",
		"a":                    "",
	} {
		ref, err := ParseRef(text)
		if ref.String() != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %s, %v", text, ref, err)
		}
	}
}

func inputOf(t *testing.T, documents ...string) *manifests.Input {
	t.Helper()
	text := strings.NewReader("---\n" + strings.Join(documents, "\n---\n"))
	input, err := manifests.NewReader(text).Read([]string{manifests.Stdin})
	if err != nil {
		t.Fatal(err)
	}
	return input
}

func workloadYAML(kind, name string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {template: {
  metadata: {labels: {app: %[2]s}},
  spec: {containers: [{name: proxy}, {name: main, ports: [{name: https, containerPort: 8443}]}]}}}}`, kind, name)
}

const serviceYAML = `{apiVersion: v1, kind: Service, metadata: {name: hooks},
  spec: {selector: {app: b}, ports: [{port: 80}, {port: 443, targetPort: https}]}}`

func TestFindingTheWorkloadInManifests(t *testing.T) {
	a, b := workloadYAML("Deployment", "a"), workloadYAML("StatefulSet", "b")
	patch := `{apiVersion: apps/v1, kind: Deployment, metadata: {name: c}, spec: {replicas: 2}}`
	for _, test := range []struct {
		documents   []string
		named, want string
	}{
		{[]string{a, b, serviceYAML}, "", "sts/shop/b, port 8443 of main"},
		{[]string{a, patch}, "", "deploy/mine/a, port 0 of proxy"},
		{[]string{a, b, serviceYAML}, "deploy/a", "deploy/shop/a, port 0 of proxy"},
		{[]string{a, b, serviceYAML}, "sts/b", "sts/shop/b, port 8443 of main"},
		{[]string{a, b}, "", "no Service leads from these webhooks to a workload; name one of deploy/mine/a and"},
		{[]string{a}, "deploy/b", "neither the cluster nor the input has deploy/b; the input has deploy/mine/a"},
		{[]string{serviceYAML}, "", "neither the cluster nor the input has a workload"},
	} {
		finder := Finder{
			Input:    Manifests{Input: inputOf(t, test.documents...), Namespace: "mine"},
			Backends: []Backend{{Namespace: "shop", Service: "hooks", Port: 443}},
		}
		finder.Intercepted, _ = ParseRef(test.named)
		found, err := finder.Server(t.Context())
		got := fmt.Sprint(err)
		if err == nil {
			container, _ := found.Container("")
			got = fmt.Sprintf("%s, port %d of %s", found.Ref, found.Port(), container.Name)
		}
		if !strings.HasPrefix(got, test.want) {
			t.Errorf("want %s, got %s", test.want, got)
		}
	}
}

func TestAWrongContainerNamesTheOthers(t *testing.T) {
	found := Manifests{Input: inputOf(t, workloadYAML("Deployment", "a"))}.workloads()[0]
	if _, err := found.Container("app"); !strings.Contains(fmt.Sprint(err), "no container app; it has proxy and main") {
		t.Errorf("got %v", err)
	}
	found.Template.Annotations = map[string]string{defaultContainer: "main"}
	if chosen, _ := found.Container(""); chosen.Name != "main" {
		t.Errorf("got %s, and not kubectl's default", chosen.Name)
	}
}

func TestTheInputsSources(t *testing.T) {
	store := Store{Namespace: "shop"}
	contents := store.contentsOf(inputOf(t,
		`{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {x: b25l, z: b25l}, stringData: {z: two}}`,
		`{apiVersion: v1, kind: Secret, metadata: {name: bad}, data: {x: "hunter2!"}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: other}, data: {x: other}}`,
	))
	if got := fmt.Sprintf("%s", contents[Source{Kind: Secret, Name: "a"}].Data); got != "map[x:one z:two]" {
		t.Errorf("got %s", got)
	}
	if got := fmt.Sprint(contents[Source{Kind: Secret, Name: "bad"}].Err); !strings.Contains(got, "no base64") {
		t.Errorf("got %s", got)
	}
	if len(contents) != 2 {
		t.Errorf("another namespace's is among %v", contents)
	}
}

func TestATokenIsRenewedAtHalfItsLifeAndOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		granted := 0
		var outage error
		account := &Account{Request: func(context.Context, string) (string, error) {
			if outage == nil {
				granted++
			}
			return fmt.Sprint("token-", granted), outage
		}}
		expect := func(after time.Duration, want string) {
			t.Helper()
			time.Sleep(after)
			if got, err := account.Token(t.Context(), ""); got != want || (err != nil) != (want == "") {
				t.Errorf("got %q, %v; want %q", got, err, want)
			}
		}
		expect(0, "token-1")
		expect(4*time.Minute, "token-1")
		expect(2*time.Minute, "token-2")
		outage = errors.New("down")
		expect(9*time.Minute, "token-2")
		expect(2*time.Minute, "")
		outage = nil
		expect(0, "token-3")
		account.Forget()
		expect(0, "token-4")

		forVault, _ := account.Token(t.Context(), "vault")
		if !account.HasIssued("token-1") || account.HasIssued(forVault) || account.HasIssued("") {
			t.Error("only the tokens for the API server may open the gateway")
		}
	})
}
