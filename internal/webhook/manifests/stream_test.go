package manifests

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
)

func TestAStreamHasWhatAFileHas(t *testing.T) {
	for _, text := range []string{
		"{\"kind\":\"A\"}\n{\"kind\":\"B\"}\n\n{\"kind\":\"C\"}",
		"\ufeff{\r\n  \"kind\": \"A\",\r\n  \"x\": {\r\n  }\r\n}\r\n[{\"kind\":\"B\"}]{\"kind\":\"C\"}\r\n",
		"{\n\"x\": {\n},\n\"y\": {\n}\n,\"kind\": \"A\"\n}\n---\nkind: B\n--- # note\n---\n{kind: C}\n",
		"# note\n---\nkind: List\nitems:\n- kind: A\n- {kind: B}\n---\nx: |\n  ---\n  }\nkind: C\n---\n",
		"kind: A\r---\rkind: B\r---\rkind: C\r",
	} {
		kinds := ""
		for object, err := range NewReader(strings.NewReader(text)).Stream() {
			if err != nil {
				t.Errorf("%q: %v", text, err)
			}
			kinds += object.Kind
		}
		if kinds != "ABC" {
			t.Errorf("%q: got %s", text, kinds)
		}
	}
}

func TestAStreamYieldsBeforeItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, to := io.Pipe()
		got := ""
		go func() {
			for object, err := range NewReader(from).Stream() {
				got += object.Kind
				if err != nil {
					got += " " + err.Error()
				}
			}
		}()
		for _, step := range [][2]string{
			{"{\"kind\":\"A\"}\n", "A"},
			{"{\n \"kind\": \"B\"\n", "A"},
			{"}\n", "AB"},
			{"kind: C\n---\n", "ABC"},
			{"kind: [\n---\n", "ABC stdin: document 4,"},
		} {
			_, _ = io.WriteString(to, step[0])
			synctest.Wait()
			if before, _, _ := strings.Cut(got, " counting"); before != step[1] {
				t.Fatalf("after %q: got %q", step[0], got)
			}
		}
	})
}
