package undo

import (
	"reflect"
	"testing"
)

func TestOnlyNamesOfTheRunAreItsOwn(t *testing.T) {
	const tag = "abcdef-2"
	own := Plan{
		Version: Version, Tag: tag, CRDs: []string{"things.example.com"},
		Intercepts:     []Intercept{{Ref{mutatingResource, "shop"}, "shop--whdev-abcdef-2"}},
		Configurations: []Ref{{validatingResource, "whdev-run-abcdef-2"}, {mutatingResource, "a--whdev-abcdef-2"}},
	}
	forged := Plan{
		CRDs: []string{"", "../../../api/v1/namespaces/a"},
		Intercepts: []Intercept{
			{Ref{mutatingResource, "shop"}, "policy"},
			{Ref{mutatingResource, "other"}, "shop--whdev-abcdef-2"}, // it would leave shop's exclusion without its twin
			{Ref{mutatingResource, ""}, "--whdev-abcdef-2"},
		},
		Configurations: []Ref{
			{validatingResource, ""}, {validatingResource, "policy"}, {validatingResource, "a--whdev-abcdef"},
			{validatingResource, "policy?--whdev-abcdef-2"}, {validatingResource, "../b/a--whdev-abcdef-2"},
			{"validatingadmissionpolicies", "a--whdev-abcdef-2"},
		},
	}
	got, foreign := own.With(forged).Own()
	if !reflect.DeepEqual(got, own) || len(foreign) != 11 {
		t.Errorf("got %+v, and foreign %q", got, foreign)
	}
}

func TestTagsStayWithinAName(t *testing.T) {
	for _, tag := range []string{"", "abcdef/..", "abcdef?a", "abcdef-", "ABCDEF", "abcdef\n"} {
		if IsTag(tag) || TagIn(Labels(tag)) != "" {
			t.Errorf("%q passes for a tag", tag)
		}
	}
	if _, err := ParseRedirect(`{"version":1,"tag":"../cluster-admin"}`); err == nil {
		t.Error("a redirect has a path for its tag")
	}
}

func TestRulesStandInForADamagedPlan(t *testing.T) {
	var stored anchor
	for _, rule := range [][]string{
		{"clusterroles", "whdev-run-abcdef"}, {mutatingResource, "whdev-run-abcdef", "shop"}, {"customresourcedefinitions", "things.example.com"},
	} {
		stored.Rules = append(stored.Rules, struct{ Resources, ResourceNames []string }{rule[:1], rule[1:]})
	}
	want := Plan{
		Version: Version, Tag: "abcdef", CRDs: []string{"things.example.com"},
		Intercepts:     []Intercept{{Ref{mutatingResource, "shop"}, "shop--whdev-abcdef"}},
		Configurations: []Ref{{mutatingResource, "whdev-run-abcdef"}},
	}
	if got := stored.planFromRules("abcdef"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
