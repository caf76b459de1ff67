package undo

import (
	"reflect"
	"testing"

	"github.com/whdev/whdev/internal/kube/names"
)

func TestOnlyNamesOfTheRunAreItsOwn(t *testing.T) {
	const generation = "abcdef-2"
	own := Plan{
		Version: Version, Generation: generation, CRDs: []string{"things.example.com"},
		Intercepts:     []Intercept{{names.Ref{Resource: "mutatingwebhookconfigurations", Name: "shop"}, "shop--whdev-abcdef-2"}},
		Configurations: []names.Ref{{Resource: "validatingwebhookconfigurations", Name: "whdev-run-abcdef-2"}, {Resource: "mutatingwebhookconfigurations", Name: "a--whdev-abcdef-2"}},
	}
	forged := Plan{
		CRDs: []string{"", "../../../api/v1/namespaces/a"},
		Intercepts: []Intercept{
			{names.Ref{Resource: "mutatingwebhookconfigurations", Name: "shop"}, "policy"},
			{names.Ref{Resource: "mutatingwebhookconfigurations", Name: "other"}, "shop--whdev-abcdef-2"}, // it would leave shop's exclusion without its intercepting copy
			{names.Ref{Resource: "mutatingwebhookconfigurations", Name: ""}, "--whdev-abcdef-2"},
		},
		Configurations: []names.Ref{
			{Resource: "validatingwebhookconfigurations", Name: ""}, {Resource: "validatingwebhookconfigurations", Name: "policy"}, {Resource: "validatingwebhookconfigurations", Name: "a--whdev-abcdef"},
			{Resource: "validatingwebhookconfigurations", Name: "policy?--whdev-abcdef-2"}, {Resource: "validatingwebhookconfigurations", Name: "../b/a--whdev-abcdef-2"},
			{Resource: "validatingadmissionpolicies", Name: "a--whdev-abcdef-2"},
		},
	}
	got, foreign := own.With(forged).Own()
	if !reflect.DeepEqual(got, own) || len(foreign) != 11 {
		t.Errorf("got %+v, and foreign %q", got, foreign)
	}
}

func TestTagsStayWithinAName(t *testing.T) {
	for _, generation := range []string{"", "abcdef/..", "abcdef?a", "abcdef-", "ABCDEF", "abcdef\n"} {
		if names.IsGeneration(generation) || names.GenerationIn(names.Labels(generation)) != "" {
			t.Errorf("%q passes for a tag", generation)
		}
	}
	if _, err := ParseRedirect(`{"version":1,"tag":"../cluster-admin"}`); err == nil {
		t.Error("a redirect has a path for its tag")
	}
}

func TestRulesStandInForADamagedPlan(t *testing.T) {
	var stored ownerRole
	for _, rule := range [][]string{
		{"clusterroles", "whdev-run-abcdef"}, {"mutatingwebhookconfigurations", "whdev-run-abcdef", "shop"}, {"customresourcedefinitions", "things.example.com"},
	} {
		stored.Rules = append(stored.Rules, policyRule{Resources: rule[:1], ResourceNames: rule[1:]})
	}
	want := Plan{
		Version: Version, Generation: "abcdef", CRDs: []string{"things.example.com"},
		Intercepts:     []Intercept{{names.Ref{Resource: "mutatingwebhookconfigurations", Name: "shop"}, "shop--whdev-abcdef"}},
		Configurations: []names.Ref{{Resource: "mutatingwebhookconfigurations", Name: "whdev-run-abcdef"}},
	}
	if got := stored.planFromRules("abcdef"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
