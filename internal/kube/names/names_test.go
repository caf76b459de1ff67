package names

import (
	"strings"
	"testing"
)

func TestGenerationsBelongToTheirRun(t *testing.T) {
	for n, want := range map[int]string{1: "abcdef", 2: "abcdef-2", 12: "abcdef-12"} {
		generation := Generation("abcdef", n)
		if generation != want || RunID(generation) != "abcdef" || GenerationIn(Labels(generation)) != want {
			t.Errorf("generation %d is %q", n, generation)
		}
	}
}

func TestAGenerationStaysWithinAName(t *testing.T) {
	for _, text := range []string{"", "abcdef/..", "abcdef?a", "abcdef-", "ABCDEF", "abcdef\n"} {
		if IsGeneration(text) || GenerationIn(Labels(text)) != "" {
			t.Errorf("%q passes for a generation", text)
		}
	}
	if GenerationIn(map[string]string{GenerationLabel: "abcdef"}) != "" {
		t.Error("an object that whdev does not manage has a generation")
	}
}

func TestACopySortsRightAfterItsOriginal(t *testing.T) {
	copied := CopyName("shop", "abcdef")
	if copied != "shop--whdev-abcdef" || !IsCopy(copied) || IsCopy(RunPrefix+"abcdef") {
		t.Fatalf("got %q", copied)
	}
	for _, later := range []string{"shop-a", "shop.a", "shop0", "shops"} {
		if copied >= later {
			t.Errorf("%q mutates before %q", later, copied)
		}
	}
}

func TestALongNameIsCutToAValidOne(t *testing.T) {
	const room = 253 - len("--whdev-abcdef")
	long := strings.Repeat("a", room-1) + "." + strings.Repeat("b", 14)
	if got, want := CopyName(long, "abcdef"), strings.Repeat("a", room-1)+"--whdev-abcdef"; got != want {
		t.Errorf("got %q", got)
	}
}

func TestRefsLeadToOneConfiguration(t *testing.T) {
	const collection = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
	tests := []struct {
		ref             Ref
		path            string
		isConfiguration bool
	}{
		{RefOf("MutatingWebhookConfiguration", "a.b"), collection + "/a.b", true},
		{RefOf("MutatingWebhookConfiguration", ""), collection, false},
		{RefOf("MutatingWebhookConfiguration", "a?b"), collection + "/a?b", false},
		{Ref{Resource: "policies", Name: "a"}, "/apis/admissionregistration.k8s.io/v1/policies/a", false},
	}
	for _, test := range tests {
		if test.ref.Path() != test.path || test.ref.IsConfiguration() != test.isConfiguration {
			t.Errorf("%s is at %s, and a configuration: %v", test.ref, test.ref.Path(), test.ref.IsConfiguration())
		}
	}
}
