package forward

import (
	"fmt"
	"testing"
)

func TestTheWaysOfNamingAService(t *testing.T) {
	for text, want := range map[string]string{
		"svc/db:5432":           "svc/db:5432 at 0",
		"service/shop/db:https": "svc/shop/db:https at 0",
		"svc/db:15432:5432":     "svc/db:5432 at 15432",
		"svc/db:70000:5432":     "",
		"svc/db":                "",
		"db:5432":               "",
		"svc/../db:1":           "",
	} {
		var got string
		if target, err := ParseTarget(text); err == nil {
			got = fmt.Sprint(target, " at ", target.LocalPort)
		}
		if got != want {
			t.Errorf("%s: got %q", text, got)
		}
	}
}
