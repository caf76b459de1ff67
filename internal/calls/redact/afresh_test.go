package redact

import "testing"

func TestAFreshRedactorKnowsOnlyWhatWasKept(t *testing.T) {
	r := New()
	r.Keep("of-the-pod")
	r.Learn([]byte(`{"kind":"Secret","stringData":{"a":"from-a-call"}}`))
	if got := r.Afresh().Text("of-the-pod from-a-call"); got != Withheld+" from-a-call" {
		t.Error(got)
	}
}
