package registration

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/kube/names"
	"github.com/whdev/whdev/internal/kube/rawclient"
	"github.com/whdev/whdev/internal/registration/scope"
	"github.com/whdev/whdev/internal/registration/undo"
	"github.com/whdev/whdev/internal/webhook"
)

const (
	noWebhook = `{strategy: None}`
	atURL     = `{strategy: Webhook, webhook: {conversionReviewVersions: [v1], ` +
		`clientConfig: {url: "https://hooks.test/convert", caBundle: Cg==}}}`
)

func things(t *testing.T, conversion string) *webhook.CRD {
	t.Helper()
	return decode[*webhook.CRD](t, `
metadata: {name: things.example.com, resourceVersion: "7", annotations: {cert-manager.io/inject-ca-from: a/b}}
spec:
  scope: Namespaced
  versions: [{name: v1, served: true, storage: true}, {name: v2, served: false}]
  conversion: `+conversion)
}

// redirected applies a generation's patch, as the API server would.
func redirected(t *testing.T, crd *webhook.CRD, generation string) (*webhook.CRD, error) {
	t.Helper()
	r := &Registration{plan: undo.Plan{Generation: generation}, endpoint: viaRelay()}
	stored := string(rawclient.Encode(crd))
	conversion := Conversion{CRD: crd.Name, ReviewVersions: []string{"v1"}, Serve: []string{"v2"}}
	ops, err := r.redirectPatch(conversion, decode[*undo.CRD](t, stored))
	if err != nil || len(ops) == 0 {
		return crd, err
	}
	patch, err := jsonpatch.DecodePatch(rawclient.Encode(ops))
	if err != nil {
		t.Fatal(err)
	}
	patched, err := patch.Apply([]byte(stored))
	if err != nil {
		t.Fatal(err)
	}
	return decode[*webhook.CRD](t, string(patched)), nil
}

func TestARedirectRecordsWhatItChanged(t *testing.T) {
	for _, conversion := range []string{noWebhook, atURL} {
		before := things(t, conversion)
		after, err := redirected(t, before, "abcdef")
		if err != nil {
			t.Fatal(err)
		}
		to, _ := webhook.ConversionClientConfig(after)
		if to.URL != nil || to.Service.Name != "relay" || string(to.CABundle) != "our CA" {
			t.Errorf("it leads to %s", rawclient.Encode(to))
		}
		if _, isInjected := after.Annotations["cert-manager.io/inject-ca-from"]; isInjected {
			t.Error("the injector would overwrite the caBundle")
		}
		if !slices.Equal(servedVersions(after), []string{"v1", "v2"}) {
			t.Errorf("it serves %q", servedVersions(after))
		}
		if restored := BeforeRedirect(after); !reflect.DeepEqual(restored.Spec, before.Spec) {
			t.Errorf("without the run it is %s", rawclient.Encode(restored.Spec))
		}
	}
}

func TestOneRunHoldsAConversion(t *testing.T) {
	held, _ := redirected(t, things(t, atURL), "abcdef-2")
	if again, err := redirected(t, held, "abcdef-2"); err != nil || again != held {
		t.Errorf("the holder's second patch: got %v", err)
	}
	if _, err := redirected(t, held, "other1"); !IsFinal(err) || !strings.Contains(err.Error(), "run abcdef holds") {
		t.Errorf("another run's patch: got %v", err)
	}
	held.Annotations[names.RedirectAnnotation] = "damaged"
	if _, err := redirected(t, held, "abcdef-2"); !IsFinal(err) {
		t.Errorf("a patch over a damaged record: got %v", err)
	}
}

// These cases need no request to the cluster. Those with a Service are in e2e/apiserver.
func TestConversionsAreNotTakenUnasked(t *testing.T) {
	held, _ := redirected(t, things(t, noWebhook), "other1")
	clusterScoped := things(t, noWebhook)
	clusterScoped.Spec.Scope = "Cluster"
	mine := inNamespace("me", "mine")
	tests := []struct {
		crd    *webhook.CRD
		within scope.Scope
		want   string
	}{
		{things(t, noWebhook), mine, ""},
		{things(t, atURL), mine, "its conversion webhook is hooks.test"},
		{held, mine, "run other1 holds the conversion"},
		{clusterScoped, mine, "its objects have no namespace"},
		{clusterScoped, scope.Scope{All: true}, ""},
	}
	for _, test := range tests {
		got := Objection(t.Context(), nil, test.crd, test.within)
		if !strings.HasPrefix(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}

func TestARunServesTheVersionsThatOnlyItConverts(t *testing.T) {
	given := things(t, atURL)
	given.Spec.Versions[1].Served = true
	given.Spec.Versions = append(given.Spec.Versions, given.Spec.Versions[1])
	given.Spec.Versions[2].Name = "v3" // which the installed CRD lacks

	conversion, _ := ConversionOf(things(t, noWebhook), given)
	got := conversion.Within(t.Context(), nil, inNamespace("me", "mine"), given, things(t, atURL))
	want := Conversion{
		CRD:            "things.example.com",
		Path:           "/convert",
		ReviewVersions: []string{"v1"},
		Namespaces:     []string{"mine"},
		Serve:          []string{"v1", "v2"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestAnInstallableCRDHasNoPlaceholderOrVersion(t *testing.T) {
	given := things(t, atURL)
	crd := installable(given)
	if crd.ResourceVersion != "" || crd.Spec.Conversion.Webhook.ClientConfig.CABundle != nil ||
		len(crd.Annotations) != 1 {
		t.Errorf("got %s", rawclient.Encode(crd))
	}
	if !reflect.DeepEqual(given, things(t, atURL)) {
		t.Error("the input is changed")
	}
}

func TestOnlyFieldsOfNoRunNeedRepair(t *testing.T) {
	held := map[string]string{names.RedirectAnnotation: `{"version":1,"tag":"abcdef"}`}
	byWhdev := []metav1.ManagedFieldsEntry{{Manager: "helm"}, {Manager: "whdev"}}
	if !needsRepair(metav1.ObjectMeta{ManagedFields: byWhdev}) {
		t.Error("whdev's fields stay")
	}
	if needsRepair(metav1.ObjectMeta{ManagedFields: byWhdev, Annotations: held}) {
		t.Error("a live redirect is touched")
	}
	if needsRepair(metav1.ObjectMeta{ManagedFields: byWhdev[:1]}) {
		t.Error("a CRD that whdev never wrote is touched")
	}
}
