package undo

import (
	"reflect"
	"testing"

	"github.com/whdev/whdev/internal/kube/names"
)

func TestOnlyNamesOfTheRunAreItsOwn(t *testing.T) {
	own := Plan{
		Version:        Version,
		Generation:     "abcdef-2",
		Intercepts:     []Intercept{{Original: mutating("shop"), Copy: "shop--whdev-abcdef-2"}},
		Configurations: []names.Ref{validating("whdev-run-abcdef-2"), mutating("a--whdev-abcdef-2")},
		CRDs:           []string{"things.example.com"},
	}
	forged := Plan{
		Intercepts: []Intercept{
			{Original: mutating("shop"), Copy: "policy"},
			// This would leave shop's exclusion without its intercepting copy.
			{Original: mutating("other"), Copy: "shop--whdev-abcdef-2"},
			{Original: mutating(""), Copy: "--whdev-abcdef-2"},
		},
		Configurations: []names.Ref{
			validating(""),
			validating("policy"),
			validating("a--whdev-abcdef"),
			validating("policy?--whdev-abcdef-2"),
			validating("../b/a--whdev-abcdef-2"),
			{Resource: "validatingadmissionpolicies", Name: "a--whdev-abcdef-2"},
		},
		CRDs: []string{"", "../../../api/v1/namespaces/a"},
	}
	got, foreign := own.With(forged).With(own).Own()
	if !reflect.DeepEqual(got, own) || len(foreign) != 11 {
		t.Errorf("got %+v, and foreign %q", got, foreign)
	}
}

func TestRulesStandInForADamagedPlan(t *testing.T) {
	stored := ownerRole{Rules: []policyRule{
		{Resources: []string{"clusterroles"}, ResourceNames: []string{"whdev-run-abcdef"}},
		{Resources: []string{"mutatingwebhookconfigurations"}, ResourceNames: []string{"whdev-run-abcdef", "shop"}},
		{Resources: []string{"customresourcedefinitions"}, ResourceNames: []string{"things.example.com"}},
	}}
	want := Plan{
		Version:        Version,
		Generation:     "abcdef",
		Intercepts:     []Intercept{{Original: mutating("shop"), Copy: "shop--whdev-abcdef"}},
		Configurations: []names.Ref{mutating("whdev-run-abcdef")},
		CRDs:           []string{"things.example.com"},
	}
	if got := stored.planFromRules("abcdef"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
