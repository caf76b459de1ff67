package findings

import (
	"encoding/json"
	"testing"
)

func TestJSON(t *testing.T) {
	f := New(Warning, WrongPort, "port %d", 1).Because("of %s", "this").Try("port %d", 2).About("it")
	got, err := json.Marshal(f)
	const want = `{"code":"wrong-port","severity":"warning","subject":"it",` +
		`"message":"port 1","cause":"of this","fix":"port 2"}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestHas(t *testing.T) {
	all := []Finding{{Code: WrongPort, Severity: Warning}, {Code: StaleConfig, Severity: Error}}
	if !HasError(all) || HasError(all[:1]) || !Has(all, StaleConfig) || Has(all, NotChecked) {
		t.Error("wrong")
	}
}
